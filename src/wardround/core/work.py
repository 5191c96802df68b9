"""One round of local training: choosing the batches, and taking the optimiser steps."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from wardround.core.progress import Advance
from wardround.core.runtime import Runtime
from wardround.core.study import Federation


@dataclass
class LocalWork:
    """One round of training at one site, as `Learner.train` is given it.

    `batches` chooses the cases, the learner loads them, and `step` trains on them. Choosing changes
    nothing in the model or its schedule, so batches may be loaded ahead, on other threads:

        batches = work.batches(len(cases), batch_size=8)
        for loaded in pool.map(load, batches, buffersize=2):
            work.step(optimisers.values(), loss_of, loaded)

    With privacy.epsilon, `step` raises WardroundError unless it is passed the very lists that
    `batches` returned, each once and in order.
    """

    federation: Federation
    round: int
    runtime: Runtime
    #: For augmentation. It is seeded by the study, the site and the round.
    rng: np.random.Generator
    #: For FedProx, each shared parameter's value at the start of the round.
    anchors: dict[Tensor, Tensor]
    advance: Advance
    min_patients: int = 1

    #: How many examples the batches held, and the loss of each step.
    examples: int = field(default=0, init=False)
    losses: list[Tensor] = field(default_factory=list, init=False)
    _batch_count: int = field(default=1, init=False)
    _steps_by_optimiser: Counter[Optimizer] = field(default_factory=Counter, init=False)

    def batches(self, cases: int, batch_size: int) -> Iterator[list[int]]:
        """Choose the round's batches, as indices below `cases`, for the study's steps or epochs."""
        batches = self._choose(cases, batch_size)
        self._batch_count, self._steps_by_optimiser = len(batches), Counter()
        return iter(batches)

    def _choose(self, cases: int, batch_size: int) -> list[list[int]]:
        if steps := self.federation.local_steps:
            size = min(batch_size, cases)
            passes = math.ceil(steps * size / cases)
            order = np.concatenate([self.rng.permutation(cases) for _ in range(passes)])
            batches = np.split(order[: steps * size], steps)
        else:
            # Split evenly, because a last batch of a single case would upset normalisation layers.
            per_epoch = math.ceil(cases / batch_size)
            epochs = (self.rng.permutation(cases) for _ in range(self.federation.local_epochs or 1))
            batches = [batch for epoch in epochs for batch in np.array_split(epoch, per_epoch)]
        self.examples += sum(map(len, batches))
        return [batch.tolist() for batch in batches]

    def step[BatchT](
        self,
        optimisers: Collection[Optimizer],
        loss_of: Callable[[BatchT], Tensor],
        batch: BatchT,
        max_norm: float | None = None,
        *,
        reported: bool = True,
    ) -> None:
        """Take one optimiser step on `loss_of(batch)`, in the runtime's precision and with FedProx.

        A parameter group with a "peak" gets that learning rate, scaled by the study's schedule.
        Gradients are clipped to `max_norm`. The round's loss leaves out steps that are not
        `reported`, such as an adversary's.
        """
        for optimiser in optimisers:
            optimiser.zero_grad()
        loss = self._find_gradients(optimisers, loss_of, batch)
        parameters = [p for o in optimisers for group in o.param_groups for p in group["params"]]
        for parameter in parameters:
            if parameter.grad is not None and parameter in self.anchors:
                # The gradient of mu/2 * |w - anchor|^2, without a graph or a copy for it.
                parameter.grad.add_(parameter.detach(), alpha=self.federation.mu)
                parameter.grad.sub_(self.anchors[parameter], alpha=self.federation.mu)
        if max_norm is not None:
            nn.utils.clip_grad_norm_(parameters, max_norm, foreach=True)
        steps_before = max(self._steps_by_optimiser.values(), default=0)
        for optimiser in optimisers:
            done = min(self._steps_by_optimiser[optimiser], self._batch_count - 1)
            for group in optimiser.param_groups:
                if "peak" in group:
                    group["lr"] = group["peak"] * self._lr_factor(done)
            optimiser.step()
            self._steps_by_optimiser[optimiser] = done + 1
        self.advance((max(self._steps_by_optimiser.values()) - steps_before) / self._batch_count)
        if reported and loss is not None:
            self.losses.append(loss)

    def _lr_factor(self, steps_done: int) -> float:
        """The rate rises over the first 5% of the study, stays level, and falls from 40% on."""
        done = (self.round - 1 + (steps_done + 0.5) / self._batch_count) / self.federation.rounds
        return min(done / 0.05, 1.0, (1 - done) / 0.6 + 0.01)

    def _find_gradients[BatchT](
        self, optimisers: Collection[Optimizer], loss_of: Callable[[BatchT], Tensor], batch: BatchT
    ) -> Tensor | None:
        """Fill in each parameter's gradient, and return the loss if it may be reported."""
        with self.runtime.autocast():
            loss = loss_of(batch)
        torch.autograd.backward(loss)
        return loss.detach()
