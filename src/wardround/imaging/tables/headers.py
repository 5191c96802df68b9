"""Recognise a table's header row, and normalise its column names."""

from collections.abc import Collection, Iterable

from wardround.imaging.label_names import plain_name

#: The header is looked for in this many rows from the top.
MAX_TITLE_ROWS = 20
#: The number of a line in the file, and its cells.
type NumberedCells = tuple[int, list[str]]

_DICOM_KEYWORDS = {"patientid": "patient_id"}


def column_name(heading: str) -> str:
    return plain_name(_DICOM_KEYWORDS.get(heading.casefold(), heading))


def is_header(cells: Iterable[str], key_columns: Collection[str]) -> bool:
    return any(column_name(cell.strip().strip('"')) in key_columns for cell in cells)
