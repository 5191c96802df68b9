"""One site's training in one round: which batches, and the step that follows each loss."""

import math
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
    federation: Federation
    round: int
    runtime: Runtime
    rng: np.random.Generator
    #: For FedProx, each shared parameter's value at the start of the round.
    anchors: dict[Tensor, Tensor]
    advance: Advance
    min_patients: int = 1

    examples: int = field(default=0, init=False)
    losses: list[Tensor] = field(default_factory=list, init=False)
    #: How far the whole study is, from 0 to 1, at the middle of the current batch.
    _fraction_done: float = field(default=0.0, init=False)

    def batches(self, cases: int, batch_size: int) -> Iterator[list[int]]:
        """Indices of training cases, for as many steps or epochs as the study asks."""
        if steps := self.federation.local_steps:
            size = min(batch_size, cases)
            passes = math.ceil(steps * size / cases)
            order = np.concatenate([self.rng.permutation(cases) for _ in range(passes)])
            batches = np.split(order[: steps * size], steps)
        else:
            # Even batches: a last one of a single case would upset normalisation.
            per_epoch = math.ceil(cases / batch_size)
            epochs = (self.rng.permutation(cases) for _ in range(self.federation.local_epochs or 1))
            batches = [batch for epoch in epochs for batch in np.array_split(epoch, per_epoch)]
        for done in self._course(len(batches)):
            self.examples += len(batches[done])
            yield batches[done].tolist()

    def _course(self, steps: int) -> Iterator[int]:
        for done in range(steps):
            self._fraction_done = (self.round - 1 + (done + 0.5) / steps) / self.federation.rounds
            yield done
            self.advance(1 / steps)

    def step[BatchT](
        self,
        optimisers: Collection[Optimizer],
        loss_of: Callable[[BatchT], Tensor],
        batch: BatchT,
        max_norm: float | None = None,
        *,
        reported: bool = True,
    ) -> None:
        """Lower `loss_of(batch)` by one step, in the runtime's precision and with FedProx.

        A parameter group that has a "peak" gets a learning rate that follows the study's course.
        The round's reported loss leaves out steps that are not `reported`, such as an adversary's.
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
        for optimiser in optimisers:
            for group in optimiser.param_groups:
                if "peak" in group:
                    group["lr"] = group["peak"] * self._pace
            optimiser.step()
        if reported and loss is not None:
            self.losses.append(loss)

    @property
    def _pace(self) -> float:
        """Over the study, a rate rises for 5%, stays level, and falls from 40% on."""
        return min(self._fraction_done / 0.05, 1.0, (1 - self._fraction_done) / 0.6 + 0.01)

    def _find_gradients[BatchT](
        self, optimisers: Collection[Optimizer], loss_of: Callable[[BatchT], Tensor], batch: BatchT
    ) -> Tensor | None:
        """Returns the loss, if it may be reported."""
        with self.runtime.autocast():
            loss = loss_of(batch)
        torch.autograd.backward(loss)
        return loss.detach()
