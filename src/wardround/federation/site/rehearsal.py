"""Time a few steps and a validation before round 1, and leave no trace of them in the model."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch

from wardround.core.parts import assign, snapshot, tensors_of
from wardround.core.seeds import seeded
from wardround.core.work import LocalWork
from wardround.federation.differential_privacy.private_site import NoiselessSite
from wardround.federation.replies import Timing
from wardround.federation.site.prepared import PreparedSite

# The first steps also allocate memory and choose kernels, so they do not count.
_WARM_UP_STEPS = 2
_TIMED_STEPS, _TIMED_SECONDS = 4, 1.0


class _TimedEnough(Exception):
    """It ends the round, which the learner would otherwise train in full."""


def rehearse(site: PreparedSite, privacy: NoiselessSite, validates: bool) -> Timing:
    with _undone(site):
        training = _seconds_to_train(site, privacy)
        validation = _seconds_to_validate(site) if validates else 0.0
    return Timing(training=float(f"{training:.2g}"), validation=float(f"{validation:.2g}"))


@contextmanager
def _undone(site: PreparedSite) -> Iterator[None]:
    live = tensors_of(site.learner, "shared") | tensors_of(site.learner, "local")
    before, was_training = snapshot(live), site.learner.model.training
    try:
        yield
    finally:
        assign(tensors_of(site.learner, "shared") | tensors_of(site.learner, "local"), before)
        site.learner.model.train(was_training).zero_grad()


def _seconds_to_train(site: PreparedSite, privacy: NoiselessSite) -> float:
    study, runtime = site.learners.study, site.learners.runtime
    times, share_of_a_step = [time.perf_counter()], 1.0

    def note_step(share_of_round: float) -> None:
        nonlocal share_of_a_step
        if runtime.on_gpu:
            torch.cuda.synchronize()
        times.append(time.perf_counter())
        share_of_a_step, timed = share_of_round, times[_WARM_UP_STEPS:]
        if len(timed) > _TIMED_STEPS and timed[-1] - timed[0] > _TIMED_SECONDS:
            raise _TimedEnough

    site.learner.model.train()
    with seeded("rehearsal") as rng, suppress(_TimedEnough):
        work = LocalWork(study.federation, 1, runtime, rng, {}, note_step, site.min_patients)
        site.learner.train(site.data, site.learner.optimisers(), privacy.rehearsal(work, site))
    timed = times[_WARM_UP_STEPS:] if len(times) > _WARM_UP_STEPS + 1 else times[-2:]
    return (timed[-1] - timed[0]) / (len(timed) - 1) / share_of_a_step


def _seconds_to_validate(site: PreparedSite) -> float:
    started, calibration = time.perf_counter(), site.learners.task.calibrate([])
    site.learner.model.eval()
    with torch.no_grad(), seeded("rehearsal"):
        site.learner.score(site.data, "val", calibration, site.min_patients)
    return time.perf_counter() - started
