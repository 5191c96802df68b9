"""Training with differential privacy: batches are drawn, and gradients clipped, by patient."""

import math
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence, Set
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from wardround.core.errors import WardroundError
from wardround.core.privacy.noise import Noise
from wardround.core.study import Privacy, Study
from wardround.core.work import LocalWork


class NoisySum(Protocol):
    def __call__(self, rows: Iterable[Tensor], width: int, share: float) -> Tensor:
        """Add up one row for each patient, each cut to a length of 1, for a share of the budget."""


def by_patient(patients: Iterable[str]) -> list[list[int]]:
    """For each patient, the places of their cases."""
    places: dict[str, list[int]] = {}
    for place, patient in enumerate(patients):
        places.setdefault(patient, []).append(place)
    return list(places.values())


def sampling_of(study: Study, patients: int) -> tuple[float, int]:
    """Each patient's chance to be in a step, and the steps in a round."""
    federation, wanted = study.federation, study.privacy.patients_per_step
    steps = federation.local_steps or (federation.local_epochs or 1) * math.ceil(patients / wanted)
    return min(1.0, wanted / patients), steps


@dataclass(kw_only=True)
class PrivateWork(LocalWork):
    """DP-SGD (Abadi and others, 2016). `loss_of` is given one patient's cases at a time.

    A parameter group with a "clip_weight" takes up that much of the bound on a gradient's length.
    """

    privacy: Privacy
    patients: Sequence[Sequence[int]]
    #: No other parameter gets a gradient, or noise.
    trainable: Set[Tensor]
    rate: float
    steps: int
    multiplier: float
    noise: Noise

    #: The batches whose step is still to come, each with its cases by patient.
    _waiting: deque[tuple[list[int], list[list[int]]]] = field(default_factory=deque, init=False)
    _steps_taken: int = field(default=0, init=False)

    def _choose(self, cases: int, batch_size: int) -> list[list[int]]:
        """Each patient is drawn by chance, so a batch may be empty. `batch_size` has no effect."""
        most = self.privacy.cases_per_patient
        if cases != sum(map(len, self.patients)):
            raise WardroundError("With privacy.epsilon, a task's examples must be its cases.")
        # This is the expected count, because the true one would tell who was drawn.
        self.examples = math.ceil(self.rate * self.steps * min(cases, most * len(self.patients)))
        self._waiting.clear()
        for _ in range(self.steps):
            chosen = np.flatnonzero(self.noise.uniform(len(self.patients)) < self.rate).tolist()
            drawn = [self.rng.permutation(self.patients[p])[:most].tolist() for p in chosen]
            self._waiting.append(([case for own in drawn for case in own], drawn))
        return [batch for batch, _ in self._waiting]

    def _lr_factor(self, steps_done: int) -> float:
        """Each step costs the same budget, and their noise averages out best if all count alike."""
        return 1.0

    def _find_gradients(
        self, optimisers: Collection[Optimizer], loss_of: Callable[[Any], Tensor], batch: object
    ) -> None:
        if not self._waiting or batch is not self._waiting[0][0] or self._steps_taken == self.steps:
            raise WardroundError(
                "With privacy.epsilon, a task must take one step for each batch, as it was drawn."
            )
        _, drawn = self._waiting.popleft()
        self._steps_taken += 1
        weights = {
            parameter: group.get("clip_weight", 1.0)
            for optimiser in optimisers
            for group in optimiser.param_groups
            for parameter in group["params"]
            if parameter in self.trainable
        }

        def gradient_of(cases: list[int]) -> Tensor:
            # Otherwise one patient's presence would shift the dropout of all who follow.
            for generator in (torch.default_generator, *torch.cuda.default_generators):
                generator.manual_seed(self.noise.seed(7))
            with self.runtime.autocast():
                loss = loss_of(cases)
            found = torch.autograd.grad(loss, list(weights), materialize_grads=True)
            return torch.cat(
                [g.flatten() * w for g, w in zip(found, weights.values(), strict=True)]
            )

        sizes, rows = [parameter.numel() for parameter in weights], map(gradient_of, drawn)
        total = self.noise.sum_of(rows, sum(sizes), self.privacy.clip_norm, self.multiplier)
        means = total.div_(self.rate * len(self.patients)).split(sizes)
        for (parameter, weight), mean in zip(weights.items(), means, strict=True):
            parameter.grad = torch.empty_like(parameter).copy_(mean.view(parameter.shape) / weight)
