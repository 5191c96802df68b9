"""Which figures about subgroups a site may report."""

from collections.abc import Mapping, Set
from typing import Self


class SubgroupFigure(float):
    """A metric of a subgroup, with the number of patients that it was computed from."""

    patients: int

    def __new__(cls, value: float, patients: int = 0) -> Self:
        figure = super().__new__(cls, value)
        figure.patients = patients
        return figure


def is_uncounted(name: str, value: float | None) -> bool:
    return "/" in name and value is not None and not isinstance(value, SubgroupFigure)


def without_small_groups(
    metrics: Mapping[str, float | None], minimum: int
) -> dict[str, float | None]:
    """Set each subgroup's metric to None, unless it is known to cover `minimum` patients."""
    return {
        name: None if "/" in name and getattr(value, "patients", 1) < minimum else value
        for name, value in metrics.items()
    }


def reportable[GroupT](patients: Mapping[GroupT, Set[str]], minimum: int) -> set[GroupT]:
    """Return the groups that may be reported, withholding those under `minimum` patients.

    Subtracting the reported groups from the overall mean reveals the sum of the withheld ones. So
    the next smallest groups are withheld too, until that sum covers `minimum` patients.
    """
    allowed = set(patients)
    withheld: set[str] = set()
    for group in sorted(patients, key=lambda group: len(patients[group])):
        if len(patients[group]) < minimum or 0 < len(withheld) < minimum:
            allowed.remove(group)
            withheld |= patients[group]
    return allowed
