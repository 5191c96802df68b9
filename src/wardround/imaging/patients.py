"""Assign each checked image or clip to a patient, and each patient to a split."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

from wardround.core.cache import Cache
from wardround.core.cases.copies import place_copies
from wardround.core.cases.patient_ids import Patient, first_of_group, is_guessed, real_id
from wardround.core.cases.splits import SPLIT_WORDS, assign_splits, fill_empty_splits
from wardround.core.errors import InputError, Remarks
from wardround.core.study import Site
from wardround.core.task import Split
from wardround.imaging.formats.recording import BY_NAME, FIRST_READER
from wardround.imaging.lookalikes import first_lookalike
from wardround.imaging.scans import Scan
from wardround.imaging.split_folders import case_key, split_in_path, without_layout
from wardround.imaging.tables import Row
from wardround.imaging.uploaded_names import all_have_prefixes, before_augmentation, without_prefix


def place_scans(
    scans: Sequence[Scan],
    thumbnails: Cache,
    site: Site,
    rows: Mapping[str, Row],
    listed_splits: Mapping[str, Split],
    remarks: Remarks,
) -> tuple[list[str], list[Split]]:
    """Return each scan's patient and split. A clip's frames and a scan's copies share them."""
    names = [scan.name for scan in scans]
    patients = [""] * len(scans)
    stated: list[Split | None] = ["test" if site.role == "external" else None] * len(scans)
    header_ids = _header_patients(scans)
    # Its random prefix would make a patient of each file from Label Studio.
    is_latest = all(scan.reader_version > FIRST_READER for scan in scans)
    uploaded = is_latest and all_have_prefixes(names)
    for index, name in enumerate(names):
        with remarks.problems.gathered():
            patients[index] = stated_patient(
                name, rows.get(name), site, header_ids[index], uploaded=uploaded
            )
        if site.role == "train":
            with remarks.problems.gathered():
                in_table = stated_split(rows.get(name))
                stated[index] = in_table or listed_splits.get(name) or split_in_path(name)
    table_has_splits = any(row.get("split") for row in rows.values())
    if all_in_train := is_latest and set(stated) == {"train"} and not table_has_splits:
        stated = [None] * len(scans)
        remarks.notes.append(
            "Everything is in train, as labelling tools export it, so the patients are split here. "
            "To train on all of them, give each the split train in cases.csv."
        )
    remarks.count(
        [name for name, patient in zip(names, patients, strict=True) if is_guessed(patient)],
        "DICOM files without a Patient ID, whose patient is guessed: those of one examination, or "
        "with one name and birth date, count as one. Give ids in cases.csv or with patient_pattern",
    )
    if unknown := [index for index, patient in enumerate(patients) if not patient]:
        splits = [stated[index] if site.role == "train" else None for index in unknown]
        guessed = _guess_patients([scans[index] for index in unknown], thumbnails, splits, remarks)
        for index, patient in zip(unknown, guessed, strict=True):
            patients[index] = Patient(patient, "file")
    hashes = [scan.sha256 for scan in scans]
    patients, stated = place_copies(names, hashes, patients, stated, remarks)
    assigned = assign_splits(names, patients, stated, remarks.problems)
    return patients, fill_empty_splits(patients, assigned) if all_in_train else assigned


def _header_patients(scans: Sequence[Scan]) -> list[str]:
    """Return each scan's Patient ID, or else a guess from its header's clues, or else ''."""
    firsts = first_of_group([scan.patient_clues for scan in scans])
    named = {
        first
        for scan, first in zip(scans, firsts, strict=True)
        if any(clue.startswith(BY_NAME) for clue in scan.patient_clues)
    }
    return [
        Patient(scans[first].patient_clues[0], "name" if first in named else "examination")
        if scan.patient_clues
        else scan.patient
        for scan, first in zip(scans, firsts, strict=True)
    ]


def stated_patient(
    name: str, row: Row | None, site: Site, in_header: str = "", *, uploaded: bool = False
) -> str:
    """Return the id from the table, else from `patient_pattern`, else from the DICOM header.

    The header comes last, because an anonymiser may have replaced its id.
    """
    patient = real_id(row.get("patient_id")) if row else ""
    if not patient and site.patient_pattern:
        # Try without folders such as train/ first, since they would turn one patient into two.
        pattern = re.compile(site.patient_pattern)
        paths = [without_layout(name), name]
        paths = [*map(without_prefix, paths), *paths] if uploaded else paths
        match = next(filter(None, map(pattern.search, paths)), None)
        found = match[1 if match.re.groups else 0] if match else ""
        patient = found if found and real_id(found) else ""
        if not found and not in_header:
            raise InputError(
                f"patient_pattern '{site.patient_pattern}' finds no id in {name}. "
                "Mend the pattern, or rename the file."
            )
    if not patient and is_guessed(in_header):
        return in_header
    # Treating P01 and p01 as one patient is the safe choice. NFC undoes macOS's split accents.
    return unicodedata.normalize("NFC", (patient or in_header).casefold())


def stated_split(row: Row | None) -> Split | None:
    if row is None or not (word := row.get("split")):
        return None
    if word.casefold() not in SPLIT_WORDS:
        raise InputError(
            f"{row.where}: the split is '{word}'. Write train, val or test, or leave it blank."
        )
    return SPLIT_WORDS[word.casefold()]


def _guess_patients(
    scans: Sequence[Scan], thumbnails: Cache, stated: Sequence[Split | None], remarks: Remarks
) -> list[str]:
    """Treat near-identical scans as one patient, unless the user put them in different splits."""
    groups = first_lookalike(len(scans), lambda index: thumbnails[scans[index].sha256])
    if all(scan.reader_version > FIRST_READER for scan in scans):
        # A mirrored or turned copy does not look alike, but its name tells.
        sources = (before_augmentation(scan.name) for scan in scans)
        groups = first_of_group(list(zip(groups, sources, strict=True)))
    group_split: dict[int, Split] = {}
    for group, split in zip(groups, stated, strict=True):
        if split:
            group_split.setdefault(group, split)
    patients, conflicting = [], []
    for scan, group, stated_here in zip(scans, groups, stated, strict=True):
        key, split = case_key(scans[group].name), stated_here or group_split.get(group)
        patients.append(f"{split}/{key}" if split else key)
        if split != group_split.get(group):
            conflicting.append(scan.name)
    kind = "images and clips" if any(scan.is_clip for scan in scans) else "images"
    subject = f"{len(scans)} {kind} have" if len(scans) > 1 else f"{scans[0].name} has"
    remarks.notes.append(
        f"{subject} no patient id, so each file counts as a patient. If a patient has several, "
        "give ids in cases.csv or with patient_pattern."
    )
    joined = [scans[index].name for index, group in enumerate(groups) if group != index]
    remarks.count(joined, "Images that nearly equal another, and count as the same patient")
    remarks.count(conflicting, "Images that were given another split than their lookalikes")
    return patients
