"""Read a site's cases.csv or cases.xlsx, and match its rows to images."""

import posixpath
import re
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from wardround.core.cases.splits import SPLIT_WORDS
from wardround.core.errors import InputError, some_of
from wardround.imaging.images import names_at_top
from wardround.imaging.name_index import NameIndex
from wardround.imaging.tables import Row, Table, read_table

IMAGE_COLUMNS = ("image", "case")
_LIKE_PATIENT_ID = re.compile(r"(pat|patient|subject)s?[_.]?(id|ids|no|nr|number)?|pid|mrn")
_ROUNDED_NUMBER = re.compile(r"\d([.,]\d+)?e\+\d+", re.IGNORECASE)


def find_cases_table(files: Mapping[str, Path]) -> Path | None:
    at_top = names_at_top(files)

    def named(*wanted: str) -> list[Path]:
        found = [name for name in at_top if posixpath.basename(name).casefold() in wanted]
        return [files[name] for name in [name for name in found if "/" not in name] or found]

    tables = named("cases.csv", "cases.xlsx")
    if len(tables) > 1:
        raise InputError(f"{tables[0]} and {tables[1].name} may differ. Keep only the one to read.")
    if not tables and (unread := named("cases.xls", "cases.ods")):
        raise InputError(f"{unread[0]} is not read. Save it as cases.xlsx or cases.csv.")
    return tables[0] if tables else None


def read_cases_table(files: Mapping[str, Path], problems: list[str]) -> Table | None:
    """Read the table, if there is one. Faults that leave it readable are added to `problems`."""
    if (path := find_cases_table(files)) is None:
        return None
    table = read_table(path, IMAGE_COLUMNS, problems)
    # Ignoring a misnamed column of patients or splits would let test cases into training.
    columns = set(table.columns)
    for column in table.columns:
        if "split" not in columns and _holds_splits(table, column):
            problems.append(f"{path}: if '{column}' holds the splits, name it split.")
        if "patient_id" not in columns and _LIKE_PATIENT_ID.fullmatch(column):
            problems.append(f"{path}: if '{column}' holds the patients, name it patient_id.")
    problems += rounded_ids(table.rows)
    return table


def _holds_splits(table: Table, column: str) -> bool:
    words = filter(None, (row.get(column).casefold() for row in table.rows))
    return next(words, None) in SPLIT_WORDS and all(word in SPLIT_WORDS for word in words)


def rounded_ids(rows: Iterable[Row]) -> list[str]:
    return [
        f"{row.where}: the patient id is {row.get('patient_id')}, a long number that a spreadsheet "
        "has rounded. Take the ids from their source again, into a column formatted as text."
        for row in rows
        if _ROUNDED_NUMBER.fullmatch(row.get("patient_id"))
    ]


def image_cell(row: Row) -> str:
    return next(row.get(name) for name in IMAGE_COLUMNS if name in row.columns)


def rows_by_image(
    table: Table, images: Collection[str], absent: list[str] | None = None
) -> tuple[dict[str, Row], list[str]]:
    """Return the rows by the name of their image, and a problem for each row that fits none.

    If `absent` is given, missing images are added to it instead of being problems.
    """
    index, problems = NameIndex(images), []
    kind = next(name for name in IMAGE_COLUMNS if name in table.columns)
    rows: dict[str, Row] = {}
    for row in table.rows:
        written = image_cell(row)
        found = index.matches(written)
        if not found and absent is None:
            found = index.matches_upload(written)
        if not found and absent is not None:
            absent.append(written)
        elif not found:
            problems.append(
                f"{row.where}: there is no {kind} '{written}'. Mend the name, or remove the row."
            )
        elif len(found) > 1:
            problems.append(
                f"{row.where}: '{written}' could be {some_of(found)}. Give its folder too."
            )
        elif rows.setdefault(found[0], row).values != row.values:
            problems.append(
                f"{row.where}: '{written}' is also on line {rows[found[0]].line}. Keep one."
            )
    return rows, problems


def row_of_each(
    files: Mapping[str, Path], names: Collection[str], needed: Iterable[str], problems: list[str]
) -> dict[str, Row]:
    """Return the site's rows by image or case name. A table must list all that are `needed`."""
    if (table := read_cases_table(files, problems)) is None:
        return {}
    rows, faults = rows_by_image(table, names)
    problems += faults
    if unlisted := [name for name in needed if name not in rows]:
        kind = next(name for name in IMAGE_COLUMNS if name in table.columns)
        problems.append(f"{table.path} has no row for {some_of(unlisted)}. List every {kind}.")
    return rows
