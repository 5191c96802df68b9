"""What the data of every task does with its cases, which are dataclasses."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Protocol, Self

from wardround.core.cases.patient_ids import Patient, basis_of
from wardround.core.cases.splits import Split


class Placed(Protocol):
    @property
    def patient(self) -> str: ...

    @property
    def split(self) -> Split: ...

    @property
    def name(self) -> str:
        """Of its file or folder, within the site's."""

    @property
    def sha256(self) -> str:
        """Of that scan's pixels, by which it is known again under any name."""


@dataclass(frozen=True)
class SplitCases[CaseT: Placed]:
    cases: Sequence[CaseT]

    def of(self, split: Split) -> list[CaseT]:
        return [case for case in self.cases if case.split == split]

    def patients(self, split: Split) -> list[str]:
        return [case.patient for case in self.of(split)]

    def only(self, split: Split) -> Self:
        return self.where([case.split == split for case in self.cases])

    def where(self, kept: Sequence[bool]) -> Self:
        """With a flag for each case. Data that holds more than its cases filters that too."""
        return replace(self, cases=list(compress(self.cases, kept)))

    def all_as_test(self) -> Self:
        cases: Sequence[Any] = self.cases
        return replace(self, cases=[replace(case, split="test") for case in cases])


def pooled_cases(sites: Iterable[SplitCases[Any]]) -> list[Any]:
    """All but the test cases, as one site's.

    Hospitals number their patients independently, so an id gains its site's number.
    """
    return [
        replace(case, patient=Patient(f"{number}/{case.patient}", basis_of(case.patient)))
        for number, site in enumerate(sites)
        for case in site.cases
        if case.split != "test"
    ]
