"""The accountant against others: Microsoft's numerical one, and the definitions themselves."""

import logging
import math

import numpy as np
import pytest
from prv_accountant import PoissonSubsampledGaussianMechanism, PRVAccountant
from scipy import optimize, special, stats

from wardround.federation.differential_privacy.accounting import (
    Spending,
    delta_for,
    epsilon_of,
    least_noise,
)

COURSES = [
    ([Spending(800, 0.08, 1.4)], 1e-4),
    ([Spending(1, 1.0, 8.0), Spending(600, 0.01, 1.5)], 1e-6),
]


def true_epsilon(spent, delta):
    steps = [one.steps for one in spent]
    kinds = [PoissonSubsampledGaussianMechanism(one.rate, one.multiplier) for one in spent]
    other = PRVAccountant(
        kinds, eps_error=0.03, delta_error=delta / 100, max_self_compositions=steps
    )
    return other.compute_epsilon(delta, steps)[1]


def test_without_sampling_epsilon_is_the_true_one():
    spent = [Spending(1, 1.0, 1.04), Spending(60, 1.0, 5.0)]
    assert epsilon_of(spent, 1e-3) == pytest.approx(true_epsilon(spent, 1e-3), rel=1e-3)


@pytest.mark.parametrize(("spent", "delta"), COURSES)
def test_with_sampling_epsilon_is_a_little_above_the_true_one(spent, delta):
    assert 1 <= epsilon_of(spent, delta) / true_epsilon(spent, delta) <= 1.15


@pytest.mark.parametrize(("spent", "delta"), COURSES)
def test_epsilon_is_that_of_the_renyi_divergences_integrated_directly(spent, delta):
    def bound(order):
        total = 0
        for steps, rate, sigma in spent:
            x, step = np.linspace(-12 * sigma, order + 12 * sigma, 4000, retstep=True)
            ratio = np.log1p(rate * np.expm1((2 * x - 1) / (2 * sigma**2)))
            moment = special.logsumexp(stats.norm.logpdf(x, 0, sigma) + order * ratio, b=step)
            total += steps * moment / (order - 1)
        # Balle and others (2020), theorem 21.
        return total + math.log(1 - 1 / order) - math.log(delta * order) / (order - 1)

    best = optimize.minimize_scalar(bound, bounds=(1.5, 25)).fun
    assert epsilon_of(spent, delta) == pytest.approx(best, rel=0.01)


def test_the_noise_uses_the_budget_that_is_left():
    before = [Spending(1, 1.0, 3.0)]
    multiplier = least_noise(3, 1e-4, 500, 0.1, before)
    assert 2.98 < epsilon_of([*before, Spending(500, 0.1, multiplier)], 1e-4) <= 3
    assert logging.getLogger().level == logging.WARNING  # as before Opacus was imported


@pytest.mark.parametrize(
    ("patients", "delta"), [(2, 0.05), (100, 1e-3), (101, 9e-4), (200_000, 5e-7)]
)
def test_delta_is_at_most_a_tenth_of_one_patients_share(patients, delta):
    assert delta_for(patients) == delta
