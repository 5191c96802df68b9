"""The learning rate follows the batch that is trained on, however the learner's loop is written."""

import numpy as np
import pytest
import torch

from wardround.core.runtime import choose_runtime
from wardround.core.study import Federation
from wardround.core.work import CoolDown, LocalWork

STEPS = 10
# One round is the whole study, so batch n lies (n + 0.5) / 10 of the way.
RATES = [min(1, (1 - (n + 0.5) / STEPS) / 0.6 + 0.01) for n in range(STEPS)]


def new_work():
    federation, runtime = Federation(rounds=1, local_steps=STEPS), choose_runtime("cpu", "fp32")
    return LocalWork(federation, 1, runtime, np.random.default_rng(0), {}, float)


@pytest.mark.parametrize(
    ("draw", "turns"),
    [
        (iter, lambda n: "aa"),
        (iter, lambda n: "ab"[n % 2]),
        (iter, lambda n: "a" if n % 5 else "ba"),
        (list, lambda n: "ab"),
        (list, lambda n: "a" if n % 5 else "ab"),
    ],
)
def test_each_step_gets_its_batchs_rate(draw, turns):
    weight, work = torch.zeros(1, requires_grad=True), new_work()
    optimisers = {name: torch.optim.SGD([{"params": [weight], "peak": 1.0}]) for name in "ab"}
    for number, batch in enumerate(draw(work.batches(40, 4))):
        for name in turns(number):
            work.step([optimisers[name]], lambda _: weight.sum(), batch)
            assert optimisers[name].param_groups[0]["lr"] == pytest.approx(RATES[number])


def test_a_cool_down_falls_from_the_rate_that_was_reached_to_nothing():
    weight, rates = torch.zeros(1, requires_grad=True), []
    optimiser = torch.optim.SGD([{"params": [weight], "peak": 1.0}])
    federation, runtime = Federation(rounds=100, local_steps=1), choose_runtime("cpu", "fp32")
    for number in range(56, 66):
        rng, end = np.random.default_rng(0), CoolDown(after=55, last=65)
        work = LocalWork(federation, number, runtime, rng, {}, float, cool_down=end)
        work.step([optimiser], lambda _: weight.sum(), next(work.batches(4, 4)))
        rates.append(optimiser.param_groups[0]["lr"])
    assert rates == pytest.approx(0.76 * np.arange(9.5, 0, -1) / 10)


def test_only_batches_that_were_drawn_count_as_examples():
    work = new_work()
    next(work.batches(40, 4))
    assert work.examples == 4
