"""Read the size of a pixel from a table of cases, for files without a calibration."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache

from wardround.core.errors import InputError, Remarks
from wardround.imaging.formats.recording import Stretch
from wardround.imaging.tables import Row

#: The width and height of a pixel in millimetres.
type Spacing = tuple[float, float]

# From optical coherence tomography to nuclear medicine.
_LEAST_MM, _MOST_MM = 0.001, 10
# People copy a calibration to two decimals.
_ROUNDING_MM, _ROUNDING_SHARE = 0.0051, 0.01
_HEADING = re.compile(r"pixel(?:size|spacing)?(width|height)?(?:in)?mm")
_LIKE_HEADING = re.compile(r".*(pixel|px|spacing).*")
_NUMBER = re.compile(r"([+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d+)?)\s*(?:mm(?:/(?:px|pixel))?)?")
_UNKNOWN = {"", "na", "n/a", "#n/a", "nan", "null", "none", "unknown", "-"}
_TWO_COLUMNS = "pixel_width_mm and pixel_height_mm"


@dataclass(frozen=True, slots=True)
class StatedSize:
    spacing: Spacing
    row: Row

    def reconciled(
        self, calibration: Spacing | None, name: str, stretch: Stretch | None
    ) -> Spacing:
        """Return the file's own calibration if it has one. Raise if the table contradicts it."""
        spacing = self.spacing
        if stretch and spacing[0] != spacing[1]:  # then it is the size of a stored pixel
            spacing = stretch.spacing(spacing)
        if calibration is None:
            return spacing
        if not all(
            math.isclose(stated, own, rel_tol=_ROUNDING_SHARE, abs_tol=_ROUNDING_MM)
            for stated, own in zip(spacing, calibration, strict=True)
        ):
            raise InputError(
                f"{self.row.where}: a pixel is {_as_text(spacing)} here, but "
                f"{_as_text(calibration)} in the DICOM header of {name}. Leave the cell blank to "
                "use the header's, or mend the one that is wrong."
            )
        return calibration


def _as_text(spacing: Spacing) -> str:
    return f"{spacing[0]:.4g} x {spacing[1]:.4g} mm"


def size_columns(columns: Iterable[str], table: object, remarks: Remarks) -> dict[str, str]:
    """Return the columns that hold pixel sizes, under "width" and "height", or under "both"."""
    found: dict[str, str] = {}
    alike = []
    for column in columns:
        if match := _HEADING.fullmatch(re.sub(r"[\W_]", "", column)):
            if (other := found.setdefault(match[1] or "both", column)) != column:
                raise InputError(f"{table} has both '{other}' and '{column}'. Keep one.")
        elif _LIKE_HEADING.fullmatch(column):
            alike.append(column)
    if ("width" in found) != ("height" in found):
        raise InputError(f"{table} needs both {_TWO_COLUMNS}, or else pixel_mm.")
    if alike and not found:
        remarks.notes.append(
            f"{table}: '{alike[0]}' is not read. If it is a pixel's size in millimetres, name it "
            "pixel_mm."
        )
    return found


def stated_sizes(rows: Mapping[str, Row], remarks: Remarks) -> dict[str, StatedSize]:
    """Return the size for each image whose row states one. All rows are of one table."""
    sizes: dict[str, StatedSize] = {}
    if first := next(iter(rows.values()), None):
        columns = size_columns(first.columns, first.path, remarks)
        for name, row in rows.items() if columns else ():
            try:
                if spacing := _spacing_in(row, columns):
                    sizes[name] = StatedSize(spacing, row)
            except ValueError as error:
                remarks.problems.append(f"{row.where}: {error}.")
    return sizes


def _spacing_in(row: Row, columns: Mapping[str, str]) -> Spacing | None:
    both, width, height = (
        _millimetres(row.get(columns[side]), columns[side]) if side in columns else None
        for side in ("both", "width", "height")
    )
    if width is None and height is None:
        return None if both is None else (both, both)
    if width is None or height is None:
        raise ValueError(f"only one of {_TWO_COLUMNS} is given; give both")
    if both is not None and not both == width == height:
        raise ValueError(f"pixel_mm differs from {_TWO_COLUMNS}; leave it blank")
    return width, height


@lru_cache(maxsize=1024)
def _millimetres(cell: str, column: str) -> float | None:
    if cell.casefold() in _UNKNOWN:
        return None
    if not (match := _NUMBER.fullmatch(cell.casefold())):
        raise ValueError(
            f"{column} is '{cell}'; write one number of millimetres, such as 0.5, or leave it "
            f"blank. For pixels that are not square, use the columns {_TWO_COLUMNS}"
        )
    if not _LEAST_MM <= (size := float(match[1].replace(",", "."))) <= _MOST_MM:
        raise ValueError(
            f"{column} is {cell}, where a pixel has {_LEAST_MM} to {_MOST_MM} mm; check the unit "
            "and the decimal mark, or leave it blank if it is unknown"
        )
    return size
