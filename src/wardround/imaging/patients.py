"""Whose each image is, and so which split it belongs to."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import torch

from wardround.core.errors import InputError, raise_problems, some_of
from wardround.core.progress import Progress
from wardround.core.splits import SPLIT_WORDS, assign_splits
from wardround.core.study import Site
from wardround.core.task import Split
from wardround.imaging.images import NameIndex, decode_image, plain_path, read_file
from wardround.imaging.lookalikes import Thumbnail, first_lookalike, thumbnail
from wardround.imaging.tables import Row, Table, read_table

IMAGE_COLUMNS = ("image", "case")
_CHECKED_AT_ONCE = 64
_FILLER_WORDS = {"obj", "data", "dataset", "set", "split", "images", "image", "imgs", "img"}
_LIKE_PATIENT_ID = re.compile(r"(pat|patient|subject)s?[_.]?(id|ids|no|nr|number)?|pid|mrn")


@dataclass(frozen=True, slots=True)
class Scan:
    """An image file that has been read to its end."""

    name: str
    path: Path
    width: int
    height: int
    sha256: str
    thumbnail: Thumbnail


@dataclass(frozen=True, slots=True)
class Placement:
    patient: str
    split: Split


def check_scans(files: Mapping[str, Path], progress: Progress) -> tuple[list[Scan], list[str]]:
    """The files that can be read, in an order that no layout changes, and the others' faults."""

    def check(name: str) -> Scan | str:
        try:
            content = read_file(files[name])
            image = decode_image(content, files[name])
        except InputError as error:
            return str(error)
        sha256 = hashlib.sha256(content).hexdigest()
        return Scan(name, files[name], image.width, image.height, sha256, thumbnail(image))

    names = sorted(files, key=lambda name: (case_key(name), name))
    results: list[Scan | str] = []
    with (
        ThreadPoolExecutor(torch.get_num_threads()) as pool,
        progress.bar("Reading images", len(files)) as advance,
    ):
        for start in range(0, len(names), _CHECKED_AT_ONCE):
            results += pool.map(check, names[start : start + _CHECKED_AT_ONCE])
            advance(min(_CHECKED_AT_ONCE, len(names) - start))
    return [r for r in results if isinstance(r, Scan)], [r for r in results if isinstance(r, str)]


def _split_of_folder(folder: str) -> Split | None:
    """`val`, `Valid`, `train2017`, `test_set` or `obj_train_data`, but not `stress_test`."""
    words = [word for word in re.findall(r"[a-z]+", folder.lower()) if word not in _FILLER_WORDS]
    return SPLIT_WORDS.get(words[0]) if len(words) == 1 else None


def split_in_path(name: str) -> Split | None:
    return next(filter(None, map(_split_of_folder, name.split("/")[:-1])), None)


def _without_layout(name: str) -> str:
    *folders, file = name.split("/")
    kept = [f for f in folders if f.lower() != "images" and not _split_of_folder(f)]
    return "/".join([*kept, file])


def case_key(name: str) -> str:
    """A file's name without what only its layout or format adds."""
    return plain_path(_without_layout(name)).rpartition(".")[0]


def find_cases_table(files: Mapping[str, Path]) -> Path | None:
    by_name = {name.casefold(): path for name, path in files.items() if "/" not in name}
    workbook = by_name.get("cases.xlsx") or by_name.get("cases.xls")
    if workbook and "cases.csv" not in by_name:
        raise InputError(f"{workbook} is not read. Save it as cases.csv, in CSV UTF-8.")
    return by_name.get("cases.csv")


def read_cases_table(files: Mapping[str, Path]) -> Table | None:
    if (path := find_cases_table(files)) is None:
        return None
    table = read_table(path, IMAGE_COLUMNS)
    # Passing over a column of patients or of splits would let test cases into training.
    for column in table.columns:
        words = {row.cells[column].casefold() for row in table.rows} - {""}
        if "split" not in table.columns and words and words <= SPLIT_WORDS.keys():
            raise InputError(f"{table.path}: if '{column}' holds the splits, name it split.")
        if "patient_id" not in table.columns and _LIKE_PATIENT_ID.fullmatch(column):
            raise InputError(f"{table.path}: if '{column}' holds the patients, name it patient_id.")
    return table


def image_cell(row: Row) -> str:
    return next(row.cells[name] for name in IMAGE_COLUMNS if name in row.cells)


def rows_by_image(table: Table, images: Sequence[str]) -> tuple[dict[str, Row], list[str]]:
    """Each row under the name of its image, and the faults of the other rows."""
    index, problems = NameIndex(images), []
    rows: dict[str, Row] = {}
    for row in table.rows:
        written = image_cell(row)
        found = index.matches(written)
        where = f"{table.path}, line {row.line}"
        if not found:
            problems.append(f"{where}: there is no image '{written}'.")
        elif len(found) > 1:
            problems.append(f"{where}: '{written}' could be {some_of(found)}. Give its folder too.")
        elif rows.setdefault(found[0], row).cells != row.cells:
            problems.append(
                f"{where}: '{written}' is also on line {rows[found[0]].line}. Keep one."
            )
    return rows, problems


def place_scans(
    scans: Sequence[Scan],
    site: Site,
    rows: Mapping[str, Row] | None,
    listed_splits: Mapping[str, Split],
) -> tuple[list[Placement], list[str]]:
    """Each scan's patient and split, and notes for the site's operator."""
    names = [scan.name for scan in scans]
    if rows is not None and (unlisted := [name for name in names if name not in rows]):
        raise InputError(
            f"{site.data / 'cases.csv'} has no row for {some_of(unlisted)}. List every image."
        )
    rows = rows or {}
    patients = [_stated_patient(name, rows.get(name), site) for name in names]
    given: list[Split | None] = [None] * len(scans)
    if site.role == "train":
        given = [
            _stated_split(rows.get(name), site) or listed_splits.get(name) or split_in_path(name)
            for name in names
        ]
    notes: list[str] = []
    if unknown := [index for index, patient in enumerate(patients) if not patient]:
        guessed, notes = _guess_patients([scans[i] for i in unknown], [given[i] for i in unknown])
        for index, patient in zip(unknown, guessed, strict=True):
            patients[index] = patient
    if site.role == "external":
        return [Placement(patient, "test") for patient in patients], notes
    splits = assign_splits(names, patients, given)
    _refuse_copies_across_splits(scans, splits)
    return [Placement(*pair) for pair in zip(patients, splits, strict=True)], notes


def _stated_patient(name: str, row: Row | None, site: Site) -> str:
    patient = row.cells.get("patient_id", "") if row else ""
    if not patient and site.patient_pattern:
        # First without folders such as train/, which would make two patients of one.
        pattern = re.compile(site.patient_pattern)
        match = pattern.search(_without_layout(name)) or pattern.search(name)
        patient = match[1 if match.re.groups else 0] if match else ""
        if not patient:
            raise InputError(f"patient_pattern '{site.patient_pattern}' finds no id in {name}.")
    return patient.casefold()  # P01 and p01 kept together can leak nothing


def _stated_split(row: Row | None, site: Site) -> Split | None:
    if row is None or not (word := row.cells.get("split", "")):
        return None
    if word.casefold() not in SPLIT_WORDS:
        raise InputError(
            f"{site.data / 'cases.csv'}, line {row.line}: the split is '{word}'. "
            "Write train, val or test, or leave it blank."
        )
    return SPLIT_WORDS[word.casefold()]


def _guess_patients(
    scans: Sequence[Scan], given: Sequence[Split | None]
) -> tuple[list[str], list[str]]:
    """Each group of lookalikes is a patient, but a guess never overrules a split that was given."""
    groups = first_lookalike([scan.thumbnail for scan in scans])
    group_split: dict[int, Split] = {}
    for group, split in zip(groups, given, strict=True):
        if split:
            group_split.setdefault(group, split)
    patients, crossing = [], []
    for scan, group, own_split in zip(scans, groups, given, strict=True):
        key, split = case_key(scans[group].name), own_split or group_split.get(group)
        patients.append(f"{split}/{key}" if split else key)
        if split != group_split.get(group):
            crossing.append(scan.name)
    notes = [
        f"{len(scans)} images have no patient id, so each counts as a patient. If a patient has "
        "several, give ids in cases.csv or with patient_pattern."
    ]
    if joined := len(groups) - len(set(groups)):
        notes.append(f"{joined} images nearly equal another, and count as the same patient.")
    if crossing:
        notes.append(f"These were given another split than their lookalikes: {some_of(crossing)}.")
    return patients, notes


def _refuse_copies_across_splits(scans: Sequence[Scan], splits: Sequence[Split]) -> None:
    first: dict[str, tuple[str, Split]] = {}
    problems = []
    for scan, split in zip(scans, splits, strict=True):
        name, its_split = first.setdefault(scan.sha256, (scan.name, split))
        if its_split != split:
            problems.append(f"{scan.name} ({split}) is a copy of {name} ({its_split}). Remove one.")
    raise_problems(problems)
