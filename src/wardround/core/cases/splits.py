"""Split cases by patient, keeping any split that the user gave."""

import hashlib
from collections.abc import Sequence
from typing import Literal

Split = Literal["train", "val", "test"]

TRAIN_SHARE, VALIDATION_SHARE = 0.70, 0.15
# With this few training patients, a site has none to spare for scoring.
_TOO_FEW_TO_SPARE = 5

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
    """Hash an id to a uniform number from 0 to 1, which is always the same for that id."""
    hashed = hashlib.sha256(patient.encode(errors="surrogateescape")).digest()
    return int.from_bytes(hashed[:8]) / 2**64


def split_of(patient: str) -> Split:
    """Choose a split from the id alone, so that it is the same with any seed, site or cohort."""
    place = place_of(patient)
    if place < TRAIN_SHARE:
        return "train"
    return "val" if place < TRAIN_SHARE + VALIDATION_SHARE else "test"


def fill_empty_splits(patients: Sequence[str], splits: Sequence[Split]) -> list[Split]:
    """If chance left test or val empty, give it the training patient whose hash is nearest."""
    by_patient = dict(zip(patients, splits, strict=True))
    training = sorted((p for p, split in by_patient.items() if split == "train"), key=place_of)
    for split in ("test", "val"):
        if split not in splits and len(training) > _TOO_FEW_TO_SPARE:
            by_patient[training.pop()] = split
    return [by_patient[patient] for patient in patients]


def assign_splits(
    names: Sequence[str],
    patients: Sequence[str],
    given: Sequence[Split | None],
    problems: list[str],
) -> list[Split]:
    """Return each case's split. A split given for one case applies to all of that patient's.

    A patient who was given two different splits is reported in `problems`.
    """
    first_split: dict[str, Split] = {}
    conflicts: dict[str, dict[Split, str]] = {}
    for patient, split in zip(patients, given, strict=True):
        if split and first_split.setdefault(patient, split) != split:
            conflicts[patient] = {}
    for name, patient, split in zip(names, patients, given, strict=True):
        if split and patient in conflicts:
            conflicts[patient].setdefault(split, name)
    problems += [
        f"The patient '{patient}' is in more than one split: "
        + ", ".join(f"{name} in {split}" for split, name in splits.items())
        + ". Keep each patient in one, or the scores flatter the model."
        for patient, splits in conflicts.items()
    ]
    return [
        split or first_split.get(patient) or split_of(patient)
        for patient, split in zip(patients, given, strict=True)
    ]
