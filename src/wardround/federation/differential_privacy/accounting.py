"""Compute the epsilon that noisy sums cost, with the accountants of Opacus."""

import logging
import math
import warnings
from collections.abc import Sequence
from decimal import ROUND_DOWN, Context
from functools import cache, lru_cache
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_ORDERS = [*(1 + n / 8 for n in range(1, 32)), *range(5, 33), 40, 48, 64, 96, 128, 256, 512]
_LEAST_NOISE, _MOST_NOISE = 0.05, 1e6
# Opacus looks for epsilon only up to 500.
_LARGEST_MU = 20


class Spending(NamedTuple):
    """`steps` noisy sums, each with this patient sampling `rate` and this noise `multiplier`."""

    steps: int
    rate: float
    multiplier: float


def delta_for(patients: int) -> float:
    """Return 1 / (10 * patients), rounded down to one significant digit."""
    return float(Context(prec=1, rounding=ROUND_DOWN).divide(1, 10 * patients))


def epsilon_of(spendings: Sequence[Spending], delta: float) -> float:
    """Return the total epsilon, as the lower of two valid upper bounds."""
    return max(0.0, min(_by_renyi(spendings, delta), _without_sampling(spendings, delta)))


def _without_sampling(spendings: Sequence[Spending], delta: float) -> float:
    """Gaussian differential privacy (Dong and others, 2022), exact at a sampling rate of 1."""
    gaussian, mu = _opacus("gdp"), math.sqrt(sum(s.steps / s.multiplier**2 for s in spendings))
    if gaussian.delta_eps_mu(eps=0, mu=mu) <= delta:
        return 0.0
    return float(gaussian.eps_from_mu(mu=mu, delta=delta)) if mu < _LARGEST_MU else math.inf


def _by_renyi(spendings: Sequence[Spending], delta: float) -> float:
    divergence = sum(one.steps * _divergence(one.rate, one.multiplier) for one in spendings)
    with warnings.catch_warnings(action="ignore"):  # it warns that more orders might help
        epsilon, _ = _opacus("rdp").get_privacy_spent(orders=_ORDERS, rdp=divergence, delta=delta)
    return float(epsilon)


def least_noise(
    epsilon: float, delta: float, steps: int, rate: float, spent: Sequence[Spending] = ()
) -> float:
    """The smallest multiplier, within 0.1%, that keeps `spent` and these steps in the budget."""
    low, high = _LEAST_NOISE, _MOST_NOISE
    while high > 1.001 * low:
        middle = math.sqrt(low * high)
        # The margin is for rounding, as the ledger adds the same steps up in another order.
        fits = epsilon_of([*spent, Spending(steps, rate, middle)], delta) < epsilon * (1 - 1e-9)
        low, high = (low, middle) if fits else (middle, high)
    return high


@lru_cache(1024)
def _divergence(rate: float, multiplier: float) -> NDArray[np.float64]:
    found = _opacus("rdp").compute_rdp(q=rate, noise_multiplier=multiplier, steps=1, orders=_ORDERS)
    return np.asarray(found)


@cache
def _opacus(analysis: str) -> ModuleType:
    """Import Opacus on first use, as that takes a second, and keep it off the root logger."""
    root, placeholder = logging.getLogger(), logging.NullHandler()
    root.addHandler(placeholder)
    try:
        return import_module(f"opacus.accountants.analysis.{analysis}")
    finally:
        root.removeHandler(placeholder)
