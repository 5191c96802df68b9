"""Which figures about subgroups a site may report."""

from collections.abc import Mapping, Set
from typing import Self


class SubgroupFigure(float):
    """A figure about some of a split's patients, which knows how many they are."""

    patients: int

    def __new__(cls, value: float, patients: int = 0) -> Self:
        figure = super().__new__(cls, value)
        figure.patients = patients
        return figure


def without_small_groups(
    metrics: Mapping[str, float | None], minimum: int
) -> dict[str, float | None]:
    """Withhold each subgroup's figure that is not known to rest on `minimum` patients."""
    return {
        name: None if "/" in name and getattr(value, "patients", 1) < minimum else value
        for name, value in metrics.items()
    }


def reportable[GroupT](patients: Mapping[GroupT, Set[str]], minimum: int) -> set[GroupT]:
    """Withhold the smallest groups, until they cover enough patients together.

    A mean less its reported groups gives the sum of the withheld ones, so that must be safe too.
    """
    allowed = set(patients)
    withheld: set[str] = set()
    for group in sorted(patients, key=lambda group: len(patients[group])):
        if len(patients[group]) < minimum or 0 < len(withheld) < minimum:
            allowed.remove(group)
            withheld |= patients[group]
    return allowed
