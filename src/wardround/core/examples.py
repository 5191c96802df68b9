"""A site's data for a task that is content to hold its cases in memory, as tensors."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from torch import Tensor

from wardround.core.seeds import digest

if TYPE_CHECKING:
    from wardround.core.task import Split


@dataclass(frozen=True)
class Example:
    name: str
    patient: str
    split: Split
    #: All that is learnt from or scored, such as an image and its mask.
    tensors: tuple[Tensor, ...]


@dataclass(frozen=True)
class Examples:
    cases: Sequence[Example]
    notes: Sequence[str] = ()

    @cached_property
    def fingerprint(self) -> str:
        return digest([(c.patient, c.split, [*map(_hash, c.tensors)]) for c in self.cases])

    def of(self, split: Split) -> list[Example]:
        return [case for case in self.cases if case.split == split]

    def patients(self, split: Split) -> list[str]:
        return [case.patient for case in self.of(split)]

    def summary(self, min_patients: int) -> dict[str, Any]:
        return {}


def _hash(tensor: Tensor) -> str:
    return hashlib.sha256(tensor.numpy().tobytes()).hexdigest()
