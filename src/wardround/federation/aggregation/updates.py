"""Compress a site's update (the change that its training made), and apply the mean of several.

Every step between a site and the new model is linear, so the coordinator needs only a weighted
sum of the updates.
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


def scale_of(update: Tensors, name: str) -> float:
    """What one step of a tensor that was rounded to eight bits is worth. Otherwise 1."""
    return float(update.get(_scale_name(name), 1))


def _moment_pairs(names: Iterable[str]) -> Iterator[tuple[str, str]]:
    for name in names:
        if name.endswith(".running_var"):
            yield name.removesuffix("var") + "mean", name


@dataclass(frozen=True)
class UpdateFormat:
    compression: Compression
    #: Only parameters are compressed. Buffers are exact, as a rounded variance could turn negative.
    parameters: frozenset[str]

    @classmethod
    def of(cls, learner: Learner, compression: Compression) -> UpdateFormat:
        return cls(compression, frozenset(name for name, _ in learner.model.named_parameters()))

    def pack(self, start: Tensors, trained: Tensors, residual: Tensors) -> tuple[Tensors, Tensors]:
        """Return the update to send, and the rounding error to add to the next one."""
        changes = {name: (trained[name].cpu() - start[name]).contiguous() for name in start}
        for mean, variance in _moment_pairs(changes):
            # Adding this square, and subtracting the mean's in `apply_update`, pools the variances.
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
        """Return the model plus the weighted mean update. `weights` is by part, then by site."""
        mean = {
            name: torch.zeros_like(t, dtype=None if t.is_floating_point() else torch.double)
            for name, t in model.items()
        }
        for site in sorted({site for shares in weights.values() for site in shares}):
            update = updates[site]
            for name, total in mean.items():
                if weight := weights[part_of(name)].get(site):
                    total.add_(update[name], alpha=weight * scale_of(update, name))
        return apply_update(model, mean)


def apply_update(model: Tensors, mean_update: Tensors) -> Tensors:
    """Return the model plus the update, whose memory is reused. A missing tensor counts as zero."""
    changes = {}
    for name, tensor in model.items():
        change = mean_update[name] if name in mean_update else torch.zeros_like(tensor)
        changes[name] = (change if tensor.is_floating_point() else change.round()).to(tensor.dtype)
    for mean, variance in _moment_pairs(model):
        # Clamp, because rounding could make a variance that is nearly 0 negative.
        changes[variance].sub_(changes[mean] ** 2).clamp_(min=-model[variance])
    return {name: change.add_(model[name]) for name, change in changes.items()}
