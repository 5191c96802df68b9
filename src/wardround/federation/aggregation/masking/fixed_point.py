"""Encode tensors as fixed-point integers, scaled to the data, so that masks cancel exactly."""

import math
from collections.abc import Mapping, Set
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from wardround.core.parts import Tensors, part_of
from wardround.federation.replies import LOWEST_RANGE


@dataclass(frozen=True)
class Vector:
    """One part's tensors, concatenated. A range of `r` means that no value exceeds `2 ** r`."""

    part: str
    bits: int
    shapes: dict[str, torch.Size]

    @property
    def template(self) -> Tensor:
        length = sum(shape.numel() for shape in self.shapes.values())
        kind = torch.int32 if self.bits == 32 else torch.int64
        return torch.empty(length, dtype=kind, device="meta")

    def join(self, tensors: Tensors) -> Tensor:
        kind = torch.float32 if self.bits == 32 else torch.float64
        return torch.cat([tensors[name].reshape(-1).to(kind) for name in self.shapes])

    def range_of(self, values: Tensor) -> int:
        """The range leaves the site, so it is coarse: in factors of 16, or of 256 with 64 bits."""
        low, high = values.aminmax()
        largest, step = max(-float(low), float(high), 2.0**LOWEST_RANGE), self.bits // 8
        return math.ceil(math.frexp(largest)[1] / step) * step

    def encode(self, values: Tensor, weight: float, range_of_sum: int) -> Tensor:
        return (values * (weight / self._unit(range_of_sum))).round_().to(self.template.dtype)

    def holds(self, total: Tensor, sites: int) -> bool:
        """Whether the total is in range. If masks did not cancel, half of its values are not."""
        low, high = total.aminmax()
        return max(-int(low), int(high)) <= math.ldexp(1.001, self.bits - 2) + sites

    def decode(self, total: Tensor, range_of_sum: int, divisor: float) -> Tensors:
        values = total.double().mul_(self._unit(range_of_sum) / divisor)
        pieces = values.split([shape.numel() for shape in self.shapes.values()])
        return {n: piece.view(s) for (n, s), piece in zip(self.shapes.items(), pieces, strict=True)}

    def _unit(self, range_of_sum: int) -> float:
        # One bit is the sign, and one is room for rounding.
        return 2.0 ** (range_of_sum - (self.bits - 2))


class Layout(dict[str, Vector]):
    """Vectors by name. Parameters take 32 bits. Other tensors vary more in size, and take 64."""

    @classmethod
    def of(cls, tensors: Tensors, parameters: Set[str] = frozenset()) -> Self:
        layout = cls()
        for name, tensor in sorted(tensors.items()):
            if tensor.numel():
                part, bits = part_of(name), 32 if name in parameters else 64
                vector = layout.setdefault(f"{part}:{bits}", Vector(part, bits, {}))
                vector.shapes[name] = tensor.shape
        return layout

    def sent_by(self, weights: Mapping[str, Mapping[str, float]], *sites: str) -> list[str]:
        """The vectors in which all of these sites have a weight. A site sends no others."""
        return [name for name, v in self.items() if all(s in weights[v.part] for s in sites)]


def range_of_sum(weights: Mapping[str, float], ranges: Mapping[str, int]) -> int:
    """The smallest range that holds the weighted sum, whichever sites end up in it."""
    return math.frexp(sum(weight * 2.0 ** ranges[site] for site, weight in weights.items()))[1]
