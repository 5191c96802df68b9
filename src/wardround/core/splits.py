"""Split cases by patient, keeping any split that the user gave."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence

from wardround.core.errors import raise_problems
from wardround.core.task import Split

TRAIN_SHARE, VALIDATION_SHARE = 0.70, 0.15

SPLIT_WORDS: dict[str, Split] = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validate": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


def split_of(patient: str) -> Split:
    """From the id alone: new patients, another seed or another site move nobody."""
    place = (
        int.from_bytes(hashlib.sha256(patient.encode(errors="surrogateescape")).digest()[:8])
        / 2**64
    )
    if place < TRAIN_SHARE:
        return "train"
    return "val" if place < TRAIN_SHARE + VALIDATION_SHARE else "test"


def assign_splits(
    names: Sequence[str], patients: Sequence[str], given: Sequence[Split | None]
) -> list[Split]:
    """A split for each case. Where one case of a patient was given a split, all follow it."""
    seen: dict[str, dict[Split, str]] = defaultdict(dict)
    for name, patient, split in zip(names, patients, given, strict=True):
        if split:
            seen[patient].setdefault(split, name)
    raise_problems(
        [
            f"The patient '{patient}' is in more than one split: "
            + ", ".join(f"{name} in {split}" for split, name in splits.items())
            + ". Keep each patient in one, or the scores flatter the model."
            for patient, splits in seen.items()
            if len(splits) > 1
        ]
    )
    return [next(iter(seen[patient]), split_of(patient)) for patient in patients]
