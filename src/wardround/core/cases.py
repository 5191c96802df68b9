"""What the data of every task does with its cases, which are dataclasses."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Protocol, Self, TypeVar

from wardround.core.splits import Split


class Placed(Protocol):
    @property
    def patient(self) -> str: ...

    @property
    def split(self) -> Split: ...


CaseT = TypeVar("CaseT", bound=Placed)


@dataclass(frozen=True)
class SplitCases(Generic[CaseT]):
    cases: Sequence[CaseT]

    def of(self, split: Split) -> list[CaseT]:
        return [case for case in self.cases if case.split == split]

    def patients(self, split: Split) -> list[str]:
        return [case.patient for case in self.of(split)]

    def only(self, split: Split) -> Self:
        return replace(self, cases=self.of(split))


def pooled_cases(sites: Iterable[SplitCases[Any]]) -> list[Any]:
    """All but the test cases, as one site's.

    Hospitals number their patients independently, so an id gains its site's number.
    """
    return [
        replace(case, patient=f"{number}/{case.patient}")
        for number, site in enumerate(sites)
        for case in site.cases
        if case.split != "test"
    ]
