"""An update: what a site's training changed, made small for the wire, and the sum of several.

Every step between a site and the new model is linear, so a plain weighted sum is all that the
coordinator needs of the updates.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import torch

from wardround.core.parts import Tensors, part_of
from wardround.core.study import Compression
from wardround.core.task import Learner

_WIRE_TYPES = {"fp32": torch.float32, "fp16": torch.float16, "int8": torch.int8}
_INT8_LIMIT = 127


def _scale_name(name: str) -> str:
    return f"{name}:scale"


def _moment_pairs(names: Iterable[str]) -> Iterator[tuple[str, str]]:
    for name in names:
        if name.endswith(".running_var"):
            yield name.removesuffix("var") + "mean", name


@dataclass(frozen=True)
class UpdateFormat:
    compression: Compression
    #: Only these are compressed. Buffers go exactly: a rounded variance could turn negative.
    parameters: frozenset[str]

    @classmethod
    def of(cls, learner: Learner, compression: Compression) -> UpdateFormat:
        return cls(compression, frozenset(name for name, _ in learner.model.named_parameters()))

    def pack(self, start: Tensors, trained: Tensors, residual: Tensors) -> tuple[Tensors, Tensors]:
        """The update to send, and the rounding error to add to the next one."""
        changes = {name: (trained[name].cpu() - start[name]).contiguous() for name in start}
        for mean, variance in _moment_pairs(changes):
            # With the square that `apply_update` takes off again, this pools the sites' variances.
            changes[variance] += changes[mean] ** 2
        update, unsent = dict(changes), {}
        for name in self.parameters & changes.keys():
            change = changes[name]
            if self.compression == "int8":
                change = change.add_(residual[name]) if name in residual else change
                scale = (change.abs().max() / _INT8_LIMIT).clamp(min=1e-30)
                steps = (change / scale).round_()
                update[name], update[_scale_name(name)] = steps.to(torch.int8), scale
                unsent[name] = change.sub_(steps.mul_(scale))
            else:
                update[name] = change.to(_WIRE_TYPES[self.compression])
        return update, unsent

    def template(self, model: Tensors) -> Tensors:
        """The names, shapes and types that an update of this model has."""
        expected = {name: tensor.to("meta") for name, tensor in model.items()}
        for name in self.parameters & model.keys():
            expected[name] = expected[name].to(_WIRE_TYPES[self.compression])
            if self.compression == "int8":
                expected[_scale_name(name)] = torch.empty((), device="meta")
        return expected

    def apply(
        self,
        model: Tensors,
        updates: Mapping[str, Tensors],
        weights: Mapping[str, Mapping[str, float]],
    ) -> Tensors:
        """The model moved by the mean update. `weights` gives, by part, each site's share."""
        mean = {
            name: torch.zeros_like(
                tensor, dtype=None if tensor.is_floating_point() else torch.double
            )
            for name, tensor in model.items()
        }
        for site in sorted({site for shares in weights.values() for site in shares}):
            update = updates[site]
            for name, total in mean.items():
                if weight := weights[part_of(name)].get(site):
                    total.add_(update[name], alpha=weight * float(update.get(_scale_name(name), 1)))
        return apply_update(model, mean)


def apply_update(model: Tensors, mean_update: Tensors) -> Tensors:
    """Add the update to the model, reusing the update's memory. What it lacks stays as it is."""
    changes = {}
    for name, tensor in model.items():
        change = mean_update[name] if name in mean_update else torch.zeros_like(tensor)
        changes[name] = (change if tensor.is_floating_point() else change.round()).to(tensor.dtype)
    for mean, variance in _moment_pairs(model):
        # Bounded, since rounding can take a variance of nearly 0 below it.
        changes[variance].sub_(changes[mean] ** 2).clamp_(min=-model[variance])
    return {name: change.add_(model[name]) for name, change in changes.items()}
