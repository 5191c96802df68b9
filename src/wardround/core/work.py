"""One round of local training: choosing the batches, and taking the optimiser steps."""

import math
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from wardround.core.progress import Advance
from wardround.core.runtime import Runtime
from wardround.core.study import Federation

#: It reads the cases with these indices, and draws their random changes from the generator.
type Load[LoadedT] = Callable[[list[int], np.random.Generator], LoadedT]

_LOADING_THREADS = 4


@dataclass(frozen=True)
class CoolDown:
    """An early end: the learning rate falls from `after` that round to the end of the `last`."""

    after: int
    last: int


@dataclass
class LocalWork:
    """One round of training at one site, as `Learner.train` is given it.

    `fit` trains a whole round from two functions, and keeps a GPU busy while it does:

        def load(indices, rng):
            return images[indices], labels[indices]

        def loss_of(loaded):
            return F.cross_entropy(model(loaded[0]), loaded[1])

        work.fit(model, optimisers.values(), len(images), 8, load, loss_of)

    For a loop of its own, a learner takes the cases from `batches`, and trains on them with `step`.
    Only steps move the learning rate, so other threads may load ahead. Give each batch its own
    random generator, and step each optimiser once for each batch, in order:

        batches = list(work.batches(len(cases), batch_size=8))
        loading = pool.map(load_by_index, batches, work.rng.spawn(len(batches)), buffersize=2)
        for batch, loaded in zip(batches, loading):
            work.step(optimisers.values(), lambda some: loss([loaded[n] for n in some]), batch)

    With privacy.epsilon, `step` calls the loss for one patient's indices at a time. It raises
    WardroundError unless it is passed the very lists that `batches` gave.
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
    cool_down: CoolDown | None = None

    #: How many examples the batches held, and the loss of each step.
    examples: int = field(default=0, init=False)
    losses: list[Tensor] = field(default_factory=list, init=False)
    #: For each batch that is drawn and not yet trained on: its number, and how many there are.
    _ahead: deque[tuple[int, int]] = field(default_factory=deque, init=False)
    #: How far the whole study is at the current batch, from 0 to 1.
    _fraction_done: float = field(default=0.0, init=False)
    #: The optimisers that have stepped on the current batch. None once a further batch is drawn.
    _stepped: set[Optimizer] | None = field(default=None, init=False)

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
        """Take a step on each of the round's batches. `model` holds the optimisers' parameters.

        `load` returns CPU tensors in nested tuples, and draws only from the generator that it is
        given, since it may run in another thread. `loss_of` gets them on the device. It must not
        read a tensor's value: a GPU would wait, and private steps use `torch.func.vmap`.
        """
        with closing(self._ahead_of_use(load, list(self.batches(cases, batch_size)))) as loading:
            for loaded in loading:
                self.step(optimisers, loss_of, self.runtime.send(loaded), max_norm)

    def _ahead_of_use[DrawnT, LoadedT](
        self, load: Callable[[DrawnT, np.random.Generator], LoadedT], batches: Sequence[DrawnT]
    ) -> Generator[LoadedT]:
        generators = self.rng.spawn(len(batches))
        if self.runtime.device.type == "cpu":  # its cores are busy with the step
            yield from map(load, batches, generators, strict=True)
            return
        with ThreadPoolExecutor(_LOADING_THREADS) as pool:
            yield from pool.map(load, batches, generators, buffersize=_LOADING_THREADS)

    def batches(self, cases: int, batch_size: int) -> Iterator[list[int]]:
        """Choose the round's batches, as indices below `cases`, for the study's steps or epochs."""
        batches = self._choose(cases, batch_size)
        for number, batch in enumerate(batches):
            self._count(batch)
            self._ahead.append((number, len(batches)))
            self._stepped = None
            yield batch

    def _count(self, batch: list[int]) -> None:
        self.examples += len(batch)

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
            nn.utils.clip_grad_norm_(parameters, max_norm)
        self._follow_schedule(optimisers)
        for optimiser in optimisers:
            for group in optimiser.param_groups:
                if "peak" in group:
                    group["lr"] = group["peak"] * self._lr_factor()
            optimiser.step()
        if reported and loss is not None:
            self.losses.append(loss)

    def _follow_schedule(self, optimisers: Collection[Optimizer]) -> None:
        """Move to the next batch, unless this is another optimiser's step on the current one."""
        if self._ahead and (self._stepped is None or not self._stepped.isdisjoint(optimisers)):
            number, count = self._ahead.popleft()
            self._fraction_done = (self.round - 1 + (number + 0.5) / count) / self.federation.rounds
            self._stepped = None
            self.advance(1 / count)
        self._stepped = {*(self._stepped or ()), *optimisers}

    def _lr_factor(self) -> float:
        if self.cool_down is None:
            return _scheduled(self._fraction_done)
        rounds = self.federation.rounds
        start, end = self.cool_down.after / rounds, self.cool_down.last / rounds
        return _scheduled(start) * (end - self._fraction_done) / (end - start)

    def _find_gradients[BatchT](
        self, optimisers: Collection[Optimizer], loss_of: Callable[[BatchT], Tensor], batch: BatchT
    ) -> Tensor | None:
        """Fill in each parameter's gradient, and return the loss if it may be reported."""
        with self.runtime.autocast():
            loss = loss_of(batch)
        torch.autograd.backward(loss)
        return loss.detach()


def _scheduled(fraction_done: float) -> float:
    """The rate rises over the first 5% of the study, stays level, and falls from 40% on."""
    return min(fraction_done / 0.05, 1.0, (1 - fraction_done) / 0.6 + 0.01)
