"""Select and pool a site's cases by split, for any task. Each case must be a dataclass."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any, Protocol, Self

from wardround.core.cases.patient_ids import Patient, basis_of
from wardround.core.cases.splits import Split


class SplitCase(Protocol):
    @property
    def patient(self) -> str: ...

    @property
    def split(self) -> Split: ...

    @property
    def name(self) -> str:
        """The name of the scan's file or folder, relative to the site's folder."""

    @property
    def sha256(self) -> str:
        """The hash of the scan's pixels, which recognises the scan under any file name."""


@dataclass(frozen=True)
class SplitCases[CaseT: SplitCase]:
    cases: Sequence[CaseT]

    def of(self, split: Split) -> list[CaseT]:
        return [case for case in self.cases if case.split == split]

    def patients(self, split: Split) -> list[str]:
        return [case.patient for case in self.of(split)]

    def only(self, split: Split) -> Self:
        return self.where([case.split == split for case in self.cases])

    def where(self, kept: Sequence[bool]) -> Self:
        """Keep the cases whose flag is true. Override it to filter other per-case data too."""
        return replace(self, cases=list(compress(self.cases, kept)))

    def all_as_test(self) -> Self:
        cases: Sequence[Any] = self.cases
        return replace(self, cases=[replace(case, split="test") for case in cases])


def pooled_cases(sites: Iterable[SplitCases[Any]]) -> list[Any]:
    """Join the training and validation cases of all sites, as if they were one site's.

    Hospitals number their patients independently, so each id is prefixed with its site's number.
    """
    return [
        replace(case, patient=Patient(f"{number}/{case.patient}", basis_of(case.patient)))
        for number, site in enumerate(sites)
        for case in site.cases
        if case.split != "test"
    ]
