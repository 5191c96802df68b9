"""Read and write CSV and XLSX tables. Every cell stays text, so `007` stays `007`."""

import csv
import gzip
import re
import sys
import zlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

from wardround.core.errors import InputError
from wardround.core.files import MAX_TEXT_BYTES, decode_text, lines_of, reading, replacing
from wardround.imaging.tables.headers import MAX_TITLE_ROWS, NumberedCells, column_name, is_header

MAX_ROWS = 2_000_000
#: The limit in a spreadsheet.
MAX_COLUMNS = 16_384
TABLE_SUFFIXES = (".csv", ".csv.gz", ".xlsx")

_SEPARATORS = ",;\t|"
# A first line by which a file tells Excel its separator.
_STATED_SEPARATOR = re.compile(r'"?sep=([^"\n])"?\s*', re.IGNORECASE)
_SHORT_CELL = 8


@dataclass(frozen=True, slots=True)
class Row:
    path: Path
    line: int
    #: Each column's index in `values`. All rows of a table share this mapping.
    columns: Mapping[str, int]
    #: Empty cells at the row's end may be left off.
    values: tuple[str, ...]

    @property
    def cells(self) -> dict[str, str]:
        return {column: self.get(column) for column in self.columns}

    @property
    def where(self) -> str:
        return f"{self.path}, line {self.line}"

    def get(self, column: str) -> str:
        """Return the cell's text, or '' if the table has no such column."""
        place = self.columns.get(column)
        return "" if place is None or place >= len(self.values) else self.values[place]


@dataclass(frozen=True)
class Table:
    path: Path
    #: The headings as written. `columns` has their normalised names, which `Row.get` takes.
    headings: list[str]
    columns: list[str]
    rows: list[Row]


def places_of(columns: Iterable[str]) -> dict[str, int]:
    return {column: place for place, column in enumerate(columns)}


def read_table(
    path: Path, key_columns: Collection[str], problems: list[str] | None = None
) -> Table:
    headings, rows = open_table(path, key_columns, problems)
    return Table(path, headings, [column_name(heading) for heading in headings], list(rows))


def open_table(
    path: Path, key_columns: Collection[str], problems: list[str] | None = None
) -> tuple[list[str], Iterator[Row]]:
    """Return the headings and an iterator of rows. Bad rows raise, unless `problems` is given.

    The header is the first row that has one of `key_columns`. Rows above it are skipped as titles.
    """
    if path.suffix.lower() == ".xlsx":
        from wardround.imaging.tables.workbooks import workbook_lines

        lines = workbook_lines(path, key_columns)
    else:
        lines = _csv_lines(path, key_columns)
    if (header := next(lines, None)) is None:
        wanted = " or ".join(f"'{name}'" for name in key_columns)
        raise InputError(f"{path} has no header row with a column {wanted}.")
    headings = [cell.strip() for cell in header[1]]
    if len(headings) > MAX_COLUMNS:
        raise InputError(f"{path} is past the limit of {MAX_COLUMNS:,} columns.")
    columns = [column_name(heading) for heading in headings]
    if repeated := [name for name, count in Counter(columns).items() if name and count > 1]:
        raise InputError(f"{path} has the column '{repeated[0]}' twice. Keep one.")
    return headings, _rows(path, columns, lines, problems)


def _rows(
    path: Path, columns: list[str], lines: Iterable[NumberedCells], problems: list[str] | None
) -> Iterator[Row]:
    places = places_of(columns)
    for line, texts in lines:
        if line > MAX_ROWS:
            raise InputError(f"{path} is past the limit of {MAX_ROWS:,} lines. Divide the site.")
        while texts and not texts[-1].strip():
            texts.pop()
        # Short cells are the same few codes over and over, and can share their memory.
        cells = [sys.intern(c) if len(c) <= _SHORT_CELL else c for c in map(str.strip, texts)]
        if len(cells) > len(columns):
            fault = (
                f"{path}, line {line}: more cells than the header's {len(columns)}. Give each "
                "column a heading, and put quotes around text that holds the separator."
            )
            if problems is None:
                raise InputError(fault)
            problems.append(fault)
        if cells:
            yield Row(path, line, places, tuple(cells[: len(columns)]))


def _csv_lines(path: Path, key_columns: Collection[str]) -> Iterator[NumberedCells]:
    """Yield the lines from the header on, or nothing if there is no header."""
    lines, separators = _text_lines(path), _SEPARATORS
    for titles, first in enumerate(islice(lines, MAX_TITLE_ROWS)):
        if stated := _STATED_SEPARATOR.fullmatch(first):
            separators = stated[1] + _SEPARATORS
        for separator in separators:
            if is_header(first.split(separator), key_columns):
                yield from _parsed(path, chain([first], lines), separator, titles)
                return


def _parsed(
    path: Path, lines: Iterable[str], separator: str, titles: int
) -> Iterator[NumberedCells]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            yield titles + reader.line_num, cells
    except csv.Error as error:
        raise InputError(
            f"{path}, line {titles + reader.line_num}: {error}. Look for a quotation mark that "
            "is not closed, here or above."
        ) from error


def _text_lines(path: Path) -> Iterator[str]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    with reading(path):
        try:
            with opener(path, "rb") as file:
                megabytes = iter(lambda: file.read(2**20), b"")
                content = b"".join(islice(megabytes, MAX_TEXT_BYTES // 2**20 + 1))
        except (EOFError, zlib.error) as error:
            raise InputError(f"{path} is cut short or damaged. Download it again.") from error
        if len(content) > MAX_TEXT_BYTES:
            limit = MAX_TEXT_BYTES // 2**20
            raise InputError(f"{path} unpacks to more than the limit of {limit} MB.")
        return lines_of(decode_text(content))


def write_table(
    path: Path,
    columns: Sequence[str],
    rows: Iterable[Mapping[str, object]],
    *,
    private: bool = True,
) -> None:
    """Write a CSV file. By default only its owner can read it, as most tables list cases."""
    with (
        replacing(path, private=private) as partial,
        partial.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(_as_text, columns))
        writer.writerows([_as_text(row[column]) for column in columns] for row in rows)


def _as_text(cell: object) -> object:
    """Escape text such as `=1+1`, which a spreadsheet would run as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(tuple("=+-@")) else cell
