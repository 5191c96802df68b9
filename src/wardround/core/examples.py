"""Ready-made site data for a task whose cases fit in memory as tensors."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from torch import Tensor

from wardround.core.cases import SplitCases
from wardround.core.cases.patient_ids import as_fingerprinted
from wardround.core.cases.splits import Split
from wardround.core.seeds import digest


@dataclass(frozen=True)
class Example:
    name: str
    patient: str
    split: Split
    #: Everything that training and scoring use, such as an image and its mask.
    tensors: tuple[Tensor, ...]

    @property
    def sha256(self) -> str:
        return digest([*map(_hash, self.tensors)])


@dataclass(frozen=True)
class Examples(SplitCases[Example]):
    notes: Sequence[str] = ()

    @cached_property
    def fingerprint(self) -> str:
        return digest(
            [(as_fingerprinted(c.patient), c.split, [*map(_hash, c.tensors)]) for c in self.cases]
        )

    def summary(self, min_patients: int) -> dict[str, Any]:
        return {}


def _hash(tensor: Tensor) -> str:
    return hashlib.sha256(tensor.numpy().tobytes()).hexdigest()
