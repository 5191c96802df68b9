"""One private step, with a loss whose gradient is the mean of its cases' rows."""

import numpy as np
import pytest
import torch
from scipy import stats

from wardround.core.errors import WardroundError
from wardround.core.privacy.dp_sgd import PrivateWork, by_patient
from wardround.core.privacy.noise import Noise
from wardround.core.runtime import choose_runtime
from wardround.core.study import Federation, Privacy


def work_on(patients, weight, *, rate=1.0, steps=1, multiplier=0.0, **privacy):
    return PrivateWork(
        *(Federation(), 1, choose_runtime("cpu", "fp32"), np.random.default_rng(0), {}, float),
        privacy=Privacy(epsilon=8, **privacy),
        patients=by_patient(patients),
        trainable={weight},
        rate=rate,
        steps=steps,
        multiplier=multiplier,
        noise=Noise(bytes(16)),
    )


def gradient(rows, patients, clip_weight=1.0, **settings):
    rows = torch.as_tensor(rows, dtype=torch.float32)
    weight = torch.zeros(rows.shape[1], requires_grad=True)
    optimiser = torch.optim.SGD([{"params": [weight], "clip_weight": clip_weight}], lr=1)
    work = work_on(patients, weight, **settings)
    for batch in work.batches(len(rows), 32):
        work.step([optimiser], lambda cases: rows[cases].mean(0) @ weight, batch)
    assert not work.losses
    return -weight.detach().numpy()


def test_a_patient_of_hundreds_of_frames_is_clipped_as_one():
    rows = [[300.0, 400.0]] * 500 + [[0.1, 0.0], [0.3, 0.0], [float("nan"), 1.0]]
    found = gradient(rows, ["clip"] * 500 + ["two", "two", "broken"], clip_norm=2)
    np.testing.assert_allclose(found, [(1.2 + 0.2) / 3, 1.6 / 3], rtol=1e-6)


@pytest.mark.parametrize("clip_weight", [1.0, 0.25])
def test_the_noise_is_normal_and_scales_with_the_bound(clip_weight):
    settings = {"rate": 0.5, "multiplier": 3.0, "clip_norm": 2}
    found = gradient(np.zeros((8, 100_000)), "abcdefgh", clip_weight, **settings)
    assert stats.kstest(found, stats.norm(0, 3 * 2 / (0.5 * 8) / clip_weight).cdf).pvalue > 0.01
    np.testing.assert_allclose(gradient([[100.0]], "a", clip_weight), [1 / clip_weight])


def test_patients_are_drawn_alike_and_apart_whatever_their_number_of_cases():
    patients = np.repeat(np.arange(20), [300] + [1] * 19)
    work = work_on(patients, None, rate=0.1, steps=4000, cases_per_patient=3)
    counts = np.array([np.bincount(patients[b], minlength=20) for b in work.batches(319, 32)])
    assert set(counts[:, 0]) == {0, 3}
    np.testing.assert_allclose((counts > 0).mean(0), 0.1, atol=0.015)
    assert (counts > 0).sum(1).var() == pytest.approx(20 * 0.1 * 0.9, rel=0.1)


def test_a_task_cannot_take_a_step_that_was_not_paid_for():
    weight = torch.zeros(1, requires_grad=True)
    optimisers, work = [torch.optim.SGD([weight])], work_on("ab", weight)
    (batch,) = work.batches(2, 2)
    work.step(optimisers, lambda cases: weight.sum(), batch)
    for again in (batch, next(work.batches(2, 2))):
        with pytest.raises(WardroundError, match="one step for each batch"):
            work.step(optimisers, lambda cases: weight.sum(), again)
