"""Read an XLSX workbook's cells as the text that the spreadsheet shows."""

import zipfile
from collections.abc import Collection, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import openpyxl

from wardround.core.errors import InputError, some_of
from wardround.core.files import MAX_TEXT_BYTES, reading
from wardround.imaging.tables.headers import MAX_TITLE_ROWS, NumberedCells, is_header

# A spreadsheet keeps 15 digits of a number, and writes longer ones with an exponent.
_EXACT_BELOW = 10**15
# Read this many columns past the last heading, to report values that have no heading.
_SPARE_COLUMNS = 20


def workbook_lines(path: Path, key_columns: Collection[str]) -> Iterator[NumberedCells]:
    """Yield the lines from the header on, from the one sheet that has a header, if any has."""
    with reading(path):
        try:
            with zipfile.ZipFile(path) as archive:
                if sum(part.file_size for part in archive.infolist()) > MAX_TEXT_BYTES:
                    limit = MAX_TEXT_BYTES // 2**20
                    raise InputError(f"{path} unpacks to more than the limit of {limit} MB.")
            with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
                for sheet, (number, headings) in _sheets_with_header(book, path, key_columns):
                    yield number, headings
                    # A formatted cell in the last column would make every row 16,384 cells long.
                    yield from _lines(sheet, number + 1, len(headings) + _SPARE_COLUMNS)
        except InputError, OSError:
            raise
        except Exception as error:  # openpyxl has no common exception class
            raise InputError(
                f"{path} is damaged, has a password, or is not an XLSX workbook. Save it again."
            ) from error


def _sheets_with_header(
    book: Any, path: Path, key_columns: Collection[str]
) -> list[tuple[Any, NumberedCells]]:
    sheets = []
    for sheet in book.worksheets:
        top = islice(_lines(sheet), MAX_TITLE_ROWS)
        if header := next((line for line in top if is_header(line[1], key_columns)), None):
            sheets.append((sheet, header))
    if len(sheets) > 1:
        titles = some_of([sheet.title for sheet, _ in sheets])
        raise InputError(f"{path} has cases on the sheets {titles}. Put them on one.")
    return sheets


def _lines(sheet: Any, first: int = 1, width: int | None = None) -> Iterator[NumberedCells]:
    """Yield each row's number and cells, without the empty cells at its end."""
    sheet.reset_dimensions()  # some programs state a wrong size, which would cut off rows
    for number, cells in enumerate(sheet.iter_rows(min_row=first, max_col=width), first):
        texts = [_text(cell) for cell in cells]
        while texts and not texts[-1].strip():
            texts.pop()
        yield number, texts


def _text(cell: Any) -> str:
    value = cell.value
    if type(value) not in (int, float):
        return "" if value is None else str(value)
    if abs(value) >= _EXACT_BELOW:
        return f"{value:.14E}"
    if value != int(value):
        return str(value)
    # The format 000 shows 7 as 007.
    return str(int(value)).zfill(len(cell.number_format) if set(cell.number_format) == {"0"} else 0)
