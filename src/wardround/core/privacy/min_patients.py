"""Which figures about subgroups a site may report."""

from collections.abc import Mapping, Set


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
