"""CSV tables as spreadsheets save and open them. Every cell stays text, so `007` stays `007`."""

import csv
import io
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from wardround.core.errors import InputError
from wardround.core.files import read_text, replacing
from wardround.imaging.names import plain_name

_SEPARATORS = ",;\t|"
_MAX_TITLE_ROWS = 20
_DICOM_KEYWORDS = {"patientid": "patient_id"}


@dataclass(frozen=True, slots=True)
class Row:
    line: int
    cells: dict[str, str]


@dataclass(frozen=True)
class Table:
    path: Path
    #: As they are written, and as the rows know them.
    headings: list[str]
    columns: list[str]
    rows: list[Row]


def read_table(path: Path, key_columns: Collection[str]) -> Table:
    """The header is the first row that has one of `key_columns`. Rows above it are titles."""
    lines = io.StringIO(read_text(path)).readlines()
    start, separator = _find_header(path, lines, key_columns)
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    rows = []
    try:
        headings = [cell.strip() for cell in next(reader)]
        columns = [plain_name(_DICOM_KEYWORDS.get(cell.casefold(), cell)) for cell in headings]
        if twice := [name for name in columns if name and columns.count(name) > 1]:
            raise InputError(f"{path} has the column '{twice[0]}' twice. Keep one.")
        for written in reader:
            line, cells = start + reader.line_num, [cell.strip() for cell in written]
            if any(cells[len(columns) :]):
                raise InputError(
                    f"{path}, line {line}: more cells than the header has. "
                    f"Put quotes around text that holds a '{separator}'."
                )
            if any(cells):
                padded = cells + [""] * len(columns)
                rows.append(Row(line, dict(zip(columns, padded, strict=False))))
    except csv.Error as error:
        raise InputError(f"{path}, line {start + reader.line_num}: {error}.") from error
    return Table(path, headings, columns, rows)


def _find_header(path: Path, lines: list[str], key_columns: Collection[str]) -> tuple[int, str]:
    found = []
    for number, line in enumerate(lines[:_MAX_TITLE_ROWS]):
        for separator in _SEPARATORS:
            cells = [plain_name(cell.strip().strip('"')) for cell in line.split(separator)]
            if any(cell in key_columns for cell in cells):
                found.append((number, separator))
    if not found:
        wanted = " or ".join(f"'{name}'" for name in key_columns)
        raise InputError(f"{path} has no header row with a column {wanted}.")
    return found[0]


def write_table(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    with (
        replacing(path) as partial,
        partial.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(_as_text, columns))
        writer.writerows([_as_text(row[column]) for column in columns] for row in rows)


def _as_text(cell: object) -> object:
    """A spreadsheet would run a name such as `=1+1` as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@")) else cell
