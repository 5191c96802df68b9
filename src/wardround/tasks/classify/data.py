"""One site's images, reports and labels, checked and split."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from wardround.core.errors import InputError, raise_problems, some_of, suggest
from wardround.core.progress import Progress
from wardround.core.seeds import digest
from wardround.core.task import Json, Split
from wardround.imaging.images import is_scan, list_files
from wardround.imaging.names import plain_name
from wardround.imaging.patients import (
    IMAGE_COLUMNS,
    check_scans,
    place_scans,
    read_cases_table,
    rows_by_image,
)
from wardround.imaging.tables import Row, Table
from wardround.tasks.classify.options import ClassifyOptions, ClassifySite

UNKNOWN = -1
_NOT_LABELS = {*IMAGE_COLUMNS, "patient_id", "split", "report", ""}
# What tools write for an empty cell.
_BLANKS = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-"}
_WORDS = {"true": "1", "yes": "1", "false": "0", "no": "0"}
_LIKE_REPORT = re.compile(r"reports|(radiology_)?report_?text|text|findings|impression|notes?")


@dataclass(frozen=True, slots=True)
class Case:
    path: Path
    sha256: str
    #: Empty if there is none.
    report: str
    patient: str
    split: Split


@dataclass(frozen=True)
class ClassifyData:
    cases: list[Case]
    #: The labels that this site has a column for.
    labels: list[str]
    #: A row for each case and a column for each label: 1, 0 or UNKNOWN.
    values: NDArray[np.int8]
    notes: list[str]

    @cached_property
    def fingerprint(self) -> str:
        running = digest(self.labels)
        for case, values in zip(self.cases, self.values, strict=True):
            running = digest(
                running, case.sha256, case.report, case.patient, case.split, values.tolist()
            )
        return running

    def indices(self, split: Split) -> list[int]:
        return [index for index, case in enumerate(self.cases) if case.split == split]

    def patients(self, split: Split) -> list[str]:
        return [case.patient for case in self.cases if case.split == split]

    def summary(self, min_patients: int) -> Json:
        return {"labels": self.labels}

    def values_of(self, labels: Sequence[str]) -> NDArray[np.int8]:
        """The columns in the study's order. A label that this site lacks is unknown throughout."""
        own = dict(zip(map(plain_name, self.labels), self.values.T, strict=True))
        unknown = np.full(len(self.cases), UNKNOWN, np.int8)
        return np.stack([own.get(plain_name(label), unknown) for label in labels], 1)


def read_site(options: ClassifyOptions, site: ClassifySite, progress: Progress) -> ClassifyData:
    files = list_files(site.data)
    table = read_cases_table(files)
    if table is None or not table.rows:
        raise InputError(
            f"{site.data} needs a cases.csv with a row for each image, and the columns image, "
            "patient_id, report and one for each label."
        )
    labels, notes = _label_columns(table, options)
    _refuse_ticks_only(table, labels, options)
    images = [name for name in files if is_scan(name)]
    rows, problems = rows_by_image(table, images)
    values = {
        name: _values(row, labels, options, table.path, problems) for name, row in rows.items()
    }
    scans, unreadable = check_scans({name: files[name] for name in rows}, progress)
    raise_problems(problems + unreadable)

    placements, patient_notes = place_scans(scans, site, rows, listed_splits={})
    with_reports = site.reports and options.reads_reports
    cases = [
        Case(
            scan.path,
            scan.sha256,
            report_of(rows[scan.name]) if with_reports else "",
            at.patient,
            at.split,
        )
        for scan, at in zip(scans, placements, strict=True)
    ]
    matrix = np.array([values[scan.name] for scan in scans], np.int8)
    notes += patient_notes + (notes_on_reports(table) if with_reports else [])
    if unlisted := [name for name in images if name not in rows]:
        notes.append(f"{len(unlisted)} images have no row, and are left out: {some_of(unlisted)}.")
    return ClassifyData(cases, labels, matrix, notes + _notes_on_values(matrix))


def report_of(row: Row) -> str:
    text = row.cells.get("report", "")
    return "" if text.casefold() in _BLANKS or not re.search(r"\w", text) else text


def notes_on_reports(table: Table) -> list[str]:
    return [
        f"The column '{column}' is not read. If it holds reports, name it report."
        for column in filter(_LIKE_REPORT.fullmatch, table.columns)
        if "report" not in table.columns
    ]


def _label_columns(table: Table, options: ClassifyOptions) -> tuple[list[str], list[str]]:
    wanted = options.labels
    others = [h for h, c in zip(table.headings, table.columns, strict=True) if c not in _NOT_LABELS]
    if wanted is not None:
        labels = [label for label in wanted if plain_name(label) in table.columns]
        if not labels:
            raise InputError(
                f"{table.path} has no column {some_of(wanted)}. {suggest(wanted[0], others)}"
            )
        return labels, []
    labels = []
    for heading in others:
        codes = Counter(_code(row.cells[plain_name(heading)]) for row in table.rows)
        written = len(table.rows) - codes[""]
        # A slip in a column of labels is an error with its line, and does not drop the label.
        if codes[None] <= written / 2 and (written or options.blank == "negative"):
            labels.append(heading)
    if not labels:
        raise InputError(
            f"{table.path} has no label column: one that holds only 1, 0, -1 and blanks."
        )
    passed_over = [heading for heading in others if heading not in labels]
    note = f"Taken as labels: {', '.join(labels)}."
    return labels, [f"{note} Not taken: {', '.join(passed_over)}." if passed_over else note]


def _refuse_ticks_only(table: Table, labels: Sequence[str], options: ClassifyOptions) -> None:
    """Read as unknown, its blanks would teach that everyone has every finding."""
    codes = {_code(row.cells[column]) for column in map(plain_name, labels) for row in table.rows}
    if "" in codes and "0" not in codes and "blank" not in options.model_fields_set:
        raise InputError(
            f"{table.path} has blank labels and never a 0. Say what blank means: "
            'classify.blank = "negative" or "unknown".'
        )


@lru_cache(maxsize=256)
def _code(cell: str) -> str | None:
    """One of 1, 0, -1 and blank, however a spreadsheet wrote it. None for anything else."""
    word = cell.casefold().replace("\N{MINUS SIGN}", "-").replace(",", ".")
    if word in _BLANKS:
        return ""
    try:
        return {1.0: "1", 0.0: "0", -1.0: "-1"}.get(float(_WORDS.get(word, word)))
    except ValueError:
        return None


def _values(
    row: Row, labels: Sequence[str], options: ClassifyOptions, path: Path, problems: list[str]
) -> list[int]:
    policy = {"unknown": UNKNOWN, "positive": 1, "negative": 0}
    meaning = {"1": 1, "0": 0, "-1": policy[options.uncertain], "": policy[options.blank]}
    values = []
    for label in labels:
        cell = row.cells[plain_name(label)]
        if (code := _code(cell)) is None:
            problems.append(
                f"{path}, line {row.line}: {label} is '{cell}'. Write 1, 0, -1 or nothing, "
                "or leave the column out of classify.labels."
            )
        values.append(meaning[code or ""])
    return values


def _notes_on_values(values: NDArray[np.int8]) -> list[str]:
    if not (unknown := int((values == UNKNOWN).sum())):
        return []
    return [
        f"{unknown} of {values.size} label cells are blank or uncertain, and are neither trained "
        'on nor scored. If blank means absent, set classify.blank = "negative".'
    ]
