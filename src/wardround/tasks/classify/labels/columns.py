"""Which columns of a table are labels, and what their cells mean."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from wardround.core.errors import SHOWN_PROBLEMS, InputError, Remarks, some_of, suggest
from wardround.imaging.label_names import MAX_CLASSES, lacking, plain_name, similar_name
from wardround.imaging.tables import Row, Table
from wardround.imaging.tables.cases_table import IMAGE_COLUMNS
from wardround.tasks.classify.options import ClassifyOptions
from wardround.tasks.classify.reports.report_reading import plain_words
from wardround.tasks.classify.reports.report_terms import NAMES_OF_NORMAL

UNKNOWN = -1
#: What tools write for an empty cell.
BLANKS = {"", "nan", "na", "n/a", "#n/a", "null", "none", "-"}
_NOT_LABELS = {*IMAGE_COLUMNS, "patient_id", "split", "report", "frame", ""}
_WORDS = {"true": "1", "yes": "1", "false": "0", "no": "0"}


def means_normal(label: str) -> bool:
    """Whether the label, such as "No Finding", stands for the absence of the others."""
    return bool(re.fullmatch(NAMES_OF_NORMAL, plain_words(label)))


def label_columns(table: Table, options: ClassifyOptions, remarks: Remarks) -> list[str]:
    wanted = options.labels
    others = [h for h, c in zip(table.headings, table.columns, strict=True) if c not in _NOT_LABELS]
    if wanted is not None:
        columns = set(table.columns)
        labels = [label for label in wanted if plain_name(label) in columns]
        if not labels:
            raise InputError(
                f"{table.path} has no column {some_of(wanted)}. {suggest(wanted[0], others)}"
            )
        unused = lacking(others, labels)
        for label in lacking(wanted, labels)[:SHOWN_PROBLEMS]:
            if similar := similar_name(label, unused):
                remarks.notes.append(
                    f"The column '{similar}' is not read. If it means '{label}', rename it."
                )
        return labels
    labels = []
    for heading in others:
        column = plain_name(heading)
        codes = Counter(_code(row.get(column)) for row in table.rows)
        filled = len(table.rows) - codes[""]
        # A column with a few bad cells is still a label. Those cells are reported as errors later.
        if codes[None] <= filled / 2 and (filled or options.blank == "negative"):
            labels.append(heading)
        if len(labels) > MAX_CLASSES:
            raise InputError(
                f"{table.path} is past the limit of {MAX_CLASSES:,} label columns. List those to "
                "learn in classify.labels."
            )
    if not labels:
        raise InputError(
            f"{table.path} has no label column: one that holds only 1, 0, -1 and blanks."
        )
    skipped = lacking(others, labels)
    note = f"Taken as labels: {', '.join(labels)}."
    remarks.notes.append(f"{note} Not taken: {', '.join(skipped)}." if skipped else note)
    return labels


def refuse_ticks_only(table: Table, labels: Sequence[str], options: ClassifyOptions) -> None:
    """Refuse a table with blanks and no 0. It would teach that everyone has every finding."""
    codes = {_code(row.get(column)) for column in map(plain_name, labels) for row in table.rows}
    if "" in codes and "0" not in codes and options.blank is None:
        raise InputError(
            f"{table.path} has blank labels and never a 0. Say what blank means: "
            'classify.blank = "negative" or "unknown".'
        )


@lru_cache(maxsize=256)
def _code(cell: str) -> str | None:
    """Normalise a cell to "1", "0", "-1" or "". Return None if it is none of these."""
    word = cell.casefold().replace("\N{MINUS SIGN}", "-").replace(",", ".")
    if word in BLANKS:
        return ""
    try:
        return {1.0: "1", 0.0: "0", -1.0: "-1"}.get(float(_WORDS.get(word, word)))
    except ValueError:
        return None


def label_values(
    rows: Collection[Row], labels: Sequence[str], options: ClassifyOptions, remarks: Remarks
) -> NDArray[np.int8]:
    """Return a matrix of 1, 0 and UNKNOWN, with a row for each row and a column for each label."""
    policy = {"unknown": UNKNOWN, "positive": 1, "negative": 0, None: UNKNOWN}
    meaning = {"1": 1, "0": 0, "-1": policy[options.uncertain], "": policy[options.blank]}
    columns = {label: plain_name(label) for label in labels}

    def value(row: Row, label: str) -> int:
        cell = row.get(columns[label])
        if (code := _code(cell)) is None:
            remarks.problems.append(
                f"{row.where}: {label} is '{cell}'. Write 1, 0, -1 or nothing, "
                "or leave the column out of classify.labels."
            )
        return meaning[code or ""]

    cells = (value(row, label) for row in rows for label in labels)
    return np.fromiter(cells, np.int8).reshape(len(rows), len(labels))
