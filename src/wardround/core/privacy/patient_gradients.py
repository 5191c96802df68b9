"""Each patient's own gradient, from one pass over many patients."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_flatten, tree_map

from wardround.core.runtime import Runtime

# One pass holds a gradient and the activations for each of its patients, so both are limited.
_PATIENTS_AT_ONCE, _GRADIENT_VALUES_AT_ONCE = 16, 2**23


@dataclass(frozen=True)
class Vectorised[LoadedT]:
    """A loss, with what `load` gave for each patient of a batch."""

    model: nn.Module
    loss_of: Callable[[LoadedT], Tensor]
    patients: Sequence[LoadedT]

    def __call__(self, batch: object) -> Tensor:
        raise TypeError("A private step has no loss of the whole batch.")

    def gradients(
        self, parameters: Sequence[Tensor], runtime: Runtime, before_each_pass: Callable[[], None]
    ) -> Iterator[list[Tensor]]:
        """For some patients at a time, yield each parameter's gradient with a row for each."""
        loss = _Loss(self.model, self.loss_of)
        names: dict[Tensor, str] = {p: name for name, p in loss.named_parameters()}
        values = {names[parameter]: parameter.detach() for parameter in parameters}
        room = max(1, _GRADIENT_VALUES_AT_ONCE // sum(p.numel() for p in parameters))

        def loss_at(values: dict[str, Tensor], patient: LoadedT) -> Any:
            with runtime.autocast():
                return torch.func.functional_call(loss, values, (patient,))

        for alike in _by_form(self.patients):
            for some in batched(alike, runtime.at_once(min(room, _PATIENTS_AT_ONCE)), strict=False):
                before_each_pass()
                stacked = runtime.send(tree_map(_stacked, *some))
                axes = tree_map(lambda leaf: 0 if isinstance(leaf, Tensor) else None, stacked)
                of_each = torch.vmap(torch.func.grad(loss_at), (None, axes), randomness="different")
                # This keeps the other parameters from growing a graph. `grad` is not affected.
                with torch.no_grad():
                    found = of_each(values, stacked)
                yield list(found.values())


class _Loss(nn.Module):
    """A loss as a module, which is what `functional_call` can lend other parameters to."""

    def __init__(self, model: nn.Module, loss_of: Callable[[Any], Tensor]) -> None:
        super().__init__()
        self.model, self._loss_of = model, loss_of

    def forward(self, patient: Any) -> Tensor:
        return self._loss_of(patient)


def _by_form[LoadedT](patients: Sequence[LoadedT]) -> list[list[LoadedT]]:
    """Group the patients whose tensors have the same shapes, and whose other values are equal."""
    groups = defaultdict(list)
    for patient in patients:
        leaves, _ = tree_flatten(patient)
        groups[tuple(x.shape if isinstance(x, Tensor) else x for x in leaves)].append(patient)
    return list(groups.values())


def _stacked(*leaves: Any) -> Any:
    return torch.stack(leaves) if isinstance(leaves[0], Tensor) else leaves[0]
