"""Read a site's own table from HU to electron density and to stopping power."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Literal

from wardround.core.errors import InputError
from wardround.imaging.images import list_files
from wardround.imaging.label_names import plain_name
from wardround.imaging.tables import TABLE_SUFFIXES, Row, Table, read_table

type Radiation = Literal["photon", "proton"]

_HU = ("hu", "ct_number", "hu_value", "hounsfield_units", "ct_number_(hu)")
# In order of preference. Photons are slowed by electrons, so mass density is the last resort.
_COLUMNS: dict[Radiation, tuple[str, ...]] = {
    "photon": ("electron_density", "relative_electron_density", "red", "density", "mass_density"),
    "proton": ("stopping_power", "relative_stopping_power", "stopping_power_ratio", "spr", "rsp"),
}
_UNIT = re.compile(r"_?[(\[].*[)\]]$")
_WATER_RANGE, _DENSEST = (0.85, 1.15), 25


@dataclass(frozen=True)
class Curve:
    """Points that are joined by straight lines. Beyond its ends, the curve is flat."""

    hu: tuple[float, ...]
    #: Relative to water.
    values: tuple[float, ...]
    #: Where it comes from, for the report.
    source: str


def site_curves(folder: Path) -> dict[Radiation, Curve]:
    """Return the curves in the folder's density.csv, or none if there is no such table."""
    names = {f"density{suffix}" for suffix in TABLE_SUFFIXES}
    found = [path for name, path in list_files(folder).items() if name.casefold() in names]
    if len(found) > 1:
        raise InputError(f"{folder} has {' and '.join(path.name for path in found)}. Keep one.")
    return read_curves(found[0]) if found else {}


def read_curves(path: Path) -> dict[Radiation, Curve]:
    table = read_table(path, _HU)
    filled = [h for h in table.headings if any(row.get(plain_name(h)) for row in table.rows)]
    headings = {_UNIT.sub("", plain_name(heading)): heading for heading in filled}
    curves = {
        radiation: _curve(table, next(headings[name] for name in names if name in headings))
        for radiation, names in _COLUMNS.items()
        if headings.keys() & names
    }
    if not curves:
        raise InputError(f"{path} has no values under 'electron_density' or 'stopping_power'.")
    return curves


def _curve(table: Table, heading: str) -> Curve:
    hu_column, column = next(name for name in _HU if name in table.columns), plain_name(heading)
    points = sorted(
        {(_number(row, hu_column), _number(row, column)) for row in table.rows if row.get(column)}
    )
    if fault := _fault(dict(points), len(points)):
        raise InputError(f"{table.path}, column '{heading}': {fault}.")
    hu, values = zip(*points, strict=True)
    return Curve(hu, values, f"the column '{heading}' of {table.path.name}")


def _fault(values: Mapping[float, float], count: int) -> str | None:
    if len(values) < count:
        return "one HU has two different values"
    if min(values) > -900 or max(values) < 500:
        return "the table must reach from air (-900 HU or less) to bone (500 HU or more)"
    if not all(0 <= value <= _DENSEST for value in values.values()):
        return f"values are relative to water, and must lie between 0 and {_DENSEST}"
    for (low, before), (high, after) in pairwise(values.items()):
        # Measured tissue substitutes scatter a little, which is no fault.
        if after < before - 0.1:
            return f"it falls from {before:g} at {low:g} HU to {after:g} at {high:g} HU"
        water = before - low * (after - before) / (high - low)
        if low <= 0 < high and not _WATER_RANGE[0] <= water <= _WATER_RANGE[1]:
            return f"it gives {water:.2f} at 0 HU. Values are relative to water, which has 1"
    return None


def _number(row: Row, column: str) -> float:
    text = row.get(column).replace("\N{MINUS SIGN}", "-")
    # No density reaches 1,000, so its comma is a decimal one. In HU, 1,200 and 1.200 are unclear.
    if column in _HU and re.fullmatch(r"-?[1-9]\d?[.,]\d{3}", text):
        raise InputError(f"{row.where}: write '{text}' HU without a thousands separator.")
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{row.where}: '{text}' in the column '{column}' is not a number.")
    return number
