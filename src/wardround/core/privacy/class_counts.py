"""Which numbers of patients with a class a site may report."""

from collections.abc import Collection, Iterator, Mapping, Set
from typing import NamedTuple

from wardround.core.cases.patient_ids import count_patients
from wardround.core.privacy.min_patients import reportable


class Count(NamedTuple):
    patients: int
    #: If false, the class has at least that many patients.
    exact: bool = True


def class_counts(
    groups: Mapping[str, Set[str]], everyone: Set[str], minimum: int
) -> dict[str, Count]:
    """Count each class's patients, so that no count under `minimum` follows by subtraction.

    A rare class is left out. A count that would reveal how few patients remain becomes a lower
    bound: 28 of 30 is "at least 25". The same holds within another class, and for the last of
    several classes that exclude each other. A bound is worked out from the other counts alone.
    """
    allowed = reportable(groups, minimum)
    shown = [name for name in groups if name in allowed and count_patients(groups[name]) >= minimum]
    counts: dict[str, Count] = {}
    exact: list[Set[str]] = []
    for name in sorted(shown, key=lambda name: -len(groups[name])):
        size = len(groups[name])
        # In a room of minimum + 1, a bound would be exact unless a full class got it too.
        tight = (
            room
            for room in _rooms(groups[name], everyone, exact)
            if minimum > 1 and (size < room <= size + minimum or room == minimum + 1)
        )
        if room := next(tight, None):
            counts[name] = Count(max(minimum, room - minimum), exact=False)
        else:
            counts[name] = Count(size)
            exact.append(groups[name])
    return {name: counts[name] for name in shown}


def _rooms(group: Set[str], everyone: Set[str], told: Collection[Set[str]]) -> Iterator[int]:
    """Yield the sizes of sets that hold the group, and that follow from the counts told so far."""
    for whole in (whole for whole in (everyone, *told) if group <= whole):
        yield len(whole)
        rest = whole - group
        for other in told:
            if other <= rest:
                rest = rest - other
                yield len(rest) + len(group)
