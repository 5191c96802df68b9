"""Split cases by patient, keeping any split that the user gave."""

import hashlib
from collections.abc import Sequence
from typing import Literal

Split = Literal["train", "val", "test"]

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


def place_of(patient: str) -> float:
    """A number from 0 to 1 that is as good as random, and always the same for one id."""
    hashed = hashlib.sha256(patient.encode(errors="surrogateescape")).digest()
    return int.from_bytes(hashed[:8]) / 2**64


def split_of(patient: str) -> Split:
    """From the id alone: new patients, another seed or another site move nobody."""
    place = place_of(patient)
    if place < TRAIN_SHARE:
        return "train"
    return "val" if place < TRAIN_SHARE + VALIDATION_SHARE else "test"


def assign_splits(
    names: Sequence[str],
    patients: Sequence[str],
    given: Sequence[Split | None],
    problems: list[str],
) -> list[Split]:
    """A split for each case. Where one case of a patient was given a split, all follow it.

    A patient in two splits is added to `problems`.
    """
    first: dict[str, Split] = {}
    torn: dict[str, dict[Split, str]] = {}
    for patient, split in zip(patients, given, strict=True):
        if split and first.setdefault(patient, split) != split:
            torn[patient] = {}
    for name, patient, split in zip(names, patients, given, strict=True):
        if split and patient in torn:
            torn[patient].setdefault(split, name)
    problems += [
        f"The patient '{patient}' is in more than one split: "
        + ", ".join(f"{name} in {split}" for split, name in splits.items())
        + ". Keep each patient in one, or the scores flatter the model."
        for patient, splits in torn.items()
    ]
    return [
        split or first.get(patient) or split_of(patient)
        for patient, split in zip(patients, given, strict=True)
    ]
