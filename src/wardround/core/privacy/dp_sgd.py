"""Training with differential privacy. Sampling and gradient clipping are per patient."""

import math
from collections import deque
from collections.abc import Callable, Collection, Iterable, Sequence, Set
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from wardround.core.errors import WardroundError
from wardround.core.privacy.noise import Noise
from wardround.core.privacy.patient_gradients import Vectorised
from wardround.core.study import Privacy, Study
from wardround.core.work import Load, LocalWork


class NoisySum(Protocol):
    def __call__(self, rows: Iterable[Tensor], width: int, share: float) -> Tensor:
        """Clip each patient's row to norm 1, sum, and add noise for a `share` of the budget."""


def by_patient(patients: Iterable[str]) -> list[list[int]]:
    """Return the indices of each patient's cases."""
    indices: dict[str, list[int]] = {}
    for index, patient in enumerate(patients):
        indices.setdefault(patient, []).append(index)
    return list(indices.values())


def sampling_of(study: Study, patients: int) -> tuple[float, int]:
    """Return each patient's probability of being sampled in a step, and the steps per round."""
    federation, wanted = study.federation, study.privacy.patients_per_step
    steps = federation.local_steps or (federation.local_epochs or 1) * math.ceil(patients / wanted)
    return min(1.0, wanted / patients), steps


@dataclass(kw_only=True)
class PrivateWork(LocalWork):
    """DP-SGD (Abadi and others, 2016). `loss_of` is given one patient's cases at a time.

    A parameter group with a "clip_weight" has its gradient multiplied by that during clipping.
    """

    privacy: Privacy
    patients: Sequence[Sequence[int]]
    #: Only these parameters get a gradient and noise.
    trainable: Set[Tensor]
    rate: float
    steps: int
    multiplier: float
    noise: Noise

    #: The batches that have not had their step yet, each with its cases grouped by patient.
    _waiting: deque[tuple[list[int], list[list[int]]]] = field(default_factory=deque, init=False)
    _steps_taken: int = field(default=0, init=False)

    def fit[LoadedT](
        self,
        model: nn.Module,
        optimisers: Collection[Optimizer],
        cases: int,
        batch_size: int,
        load: Load[LoadedT],
        loss_of: Callable[[LoadedT], Tensor],
        max_norm: float | None = None,
    ) -> None:
        """Load each patient alone, so that none shapes another's input, and step on all at once."""

        def load_each(drawn: list[list[int]], rng: np.random.Generator) -> list[LoadedT]:
            return list(map(load, drawn, rng.spawn(len(drawn)), strict=True))

        batches = list(self.batches(cases, batch_size))
        loading = self._ahead_of_use(load_each, [drawn for _, drawn in self._waiting])
        with closing(loading):
            for batch, loaded in zip(batches, loading, strict=True):
                self.step(optimisers, Vectorised(model, loss_of, loaded), batch, max_norm)

    def _choose(self, cases: int, batch_size: int) -> list[list[int]]:
        """Sample patients independently (Poisson). A batch may be empty; `batch_size` is unused."""
        limit = self.privacy.cases_per_patient
        if cases != sum(map(len, self.patients)):
            raise WardroundError("With privacy.epsilon, a task's examples must be its cases.")
        # Report the expected count, because the true one would reveal who was sampled.
        self.examples = math.ceil(self.rate * self.steps * min(cases, limit * len(self.patients)))
        self._waiting.clear()
        for _ in range(self.steps):
            chosen = np.flatnonzero(self.noise.uniform(len(self.patients)) < self.rate).tolist()
            drawn = [self.rng.permutation(self.patients[p])[:limit].tolist() for p in chosen]
            self._waiting.append(([case for group in drawn for case in group], drawn))
        return [batch for batch, _ in self._waiting]

    def _count(self, batch: list[int]) -> None:
        """`_choose` has set the expected count."""

    def _lr_factor(self) -> float:
        """Keep the rate constant, because the noise averages out best if all steps count alike."""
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

        parameters = list(weights)
        if isinstance(loss_of, Vectorised):
            gradients = loss_of.gradients(parameters, self.runtime, self._reseed)
        else:
            gradients = (self._gradients_of(loss_of, cases, parameters) for cases in drawn)
        rows = (
            torch.cat(
                [g.reshape(len(g), -1) * w for g, w in zip(some, weights.values(), strict=True)], 1
            )
            for some in gradients
        )
        sizes = [parameter.numel() for parameter in parameters]
        total = self.noise.sum_of(rows, sum(sizes), self.privacy.clip_norm, self.multiplier)
        means = self.runtime.send(total).div_(self.rate * len(self.patients)).split(sizes)
        for (parameter, weight), mean in zip(weights.items(), means, strict=True):
            parameter.grad = torch.empty_like(parameter).copy_(mean.view(parameter.shape) / weight)

    def _gradients_of(
        self, loss_of: Callable[[list[int]], Tensor], cases: list[int], parameters: list[Tensor]
    ) -> list[Tensor]:
        self._reseed()
        with self.runtime.autocast():
            loss = loss_of(cases)
        return [one[None] for one in torch.autograd.grad(loss, parameters, materialize_grads=True)]

    def _reseed(self) -> None:
        """Draw a new secret seed, or one patient's presence would change the next one's dropout."""
        for generator in (torch.default_generator, *torch.cuda.default_generators):
            generator.manual_seed(self.noise.seed(7))
