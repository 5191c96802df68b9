"""Handle scans that a site holds twice: each is used once, and never in two splits."""

from collections import Counter
from collections.abc import Callable, Sequence

from wardround.core.cases.patient_ids import is_guessed
from wardround.core.cases.splits import Split
from wardround.core.errors import Remarks

# Copies in different splits all go to the earliest one here, so no training scan is tested on.
_PRIORITY = {"train": 0, None: 1, "val": 2, "test": 3}
# An image under more patient ids than this is a title page or a blank screen, not one person.
_MAX_IDS_PER_PATIENT = 3


def place_copies(
    names: Sequence[str],
    hashes: Sequence[str],
    patients: Sequence[str],
    given: Sequence[Split | None],
    remarks: Remarks,
) -> tuple[list[str], list[Split | None]]:
    """Return `patients` and the `given` splits, changed so that identical scans agree on both.

    Patients who share a scan are probably one person, so they are merged if their splits agree.
    """
    patients, given, counts = list(patients), list(given), Counter(hashes)
    groups: dict[str, list[int]] = {}
    split_of: dict[str, Split | None] = {}
    for index, sha256 in enumerate(hashes):
        if counts[sha256] > 1:
            groups.setdefault(sha256, []).append(index)
        elif given[index]:
            split_of.setdefault(patients[index], given[index])
    merged_into: dict[str, str] = {}
    merged_pairs, conflicting_pairs = [], []

    def patient_at(index: int) -> str:
        patient = patients[index]
        while patient in merged_into:
            patient = merged_into[patient]
        return patient

    def split_at(index: int) -> Split | None:
        return split_of.get(patient_at(index)) or given[index]

    for group in groups.values():
        original = min(group, key=lambda n: (_PRIORITY[split_at(n)], is_guessed(patient_at(n))))
        splits = {split_at(n) for n in group} - {None}
        ids = sorted({patient_at(n) for n in group}, key=lambda p: (is_guessed(p), p))
        real_ids = [patient for patient in ids if not is_guessed(patient)]
        pair = " and ".join(names[n] for n in group[:2])
        split = split_at(original)
        if len(splits) > 1 or len(real_ids) > _MAX_IDS_PER_PATIENT:
            conflicting_pairs.append(f"{pair} (kept in {split})" if split else pair)
        else:
            split = next(iter(splits), None)
            merged_into |= dict.fromkeys(ids[1:], ids[0])
            merged_pairs += [pair] * (len(real_ids) > 1)
        split_of[patient_at(original)] = split
        for index in group:
            patients[index], given[index] = patients[original], split
    remarks.count(merged_pairs, "Copies under different ids, whose patients count as one person")
    remarks.count(
        conflicting_pairs,
        "Copies in different splits or under many ids. If their patients are one person, give "
        "them one id and one split",
    )
    return [patient_at(index) for index in range(len(patients))], given


def use_once[CaseT](
    cases: Sequence[CaseT],
    content_of: Callable[[CaseT], str],
    name_of: Callable[[CaseT], str],
    remarks: Remarks,
    choose: Callable[[list[CaseT]], CaseT | None] = lambda copies: copies[0],
) -> list[CaseT]:
    """Keep one case of each set of copies. `choose` picks it, or None if their labels conflict."""
    groups: dict[str, list[CaseT]] = {}
    for case in cases:
        groups.setdefault(content_of(case), []).append(case)
    kept = []
    # Dicts serve as ordered sets here, since each frame of a clip would name its file again.
    once: dict[str, None] = {}
    left_out: dict[str, None] = {}
    for group in groups.values():
        chosen = choose(group) if len(group) > 1 else group[0]
        if chosen is not None:
            kept.append(chosen)
        for copy in group[1:]:
            (left_out if chosen is None else once)[f"{name_of(copy)} = {name_of(group[0])}"] = None
    remarks.count([*once], "Files that are a copy of another, and are used once")
    remarks.count([*left_out], "Copies whose labels contradict each other, and which are left out")
    return kept
