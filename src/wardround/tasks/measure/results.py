"""The columns of measurements.csv, and a structure's row in it."""

from collections.abc import Mapping

from wardround.core.task import Json
from wardround.tasks.measure.geometry.measurements import QUANTITIES, Measured, Spacing, column

_FIRST, _FLAGS = ("image", "frame", "label"), ("score", "unfamiliar", "leaves_frame", "pieces")
_MM = (1.0, 1.0)


def columns(*, with_pixels: bool) -> list[str]:
    """Millimetres and pixels never share a column, so that nobody averages the two."""
    sizes, limits = [], []
    for spacing in (_MM, None) if with_pixels else (_MM,):
        names = [column(quantity, spacing) for quantity in QUANTITIES]
        sizes += names
        limits += [f"{name}_{end}" for name in names for end in ("low", "high")]
    return [*_FIRST, *sizes, *_FLAGS, *limits]


def row_of(measured: Measured, spacing: Spacing, factors: Mapping[str, float]) -> Json:
    """Return the sizes, their intervals and the flags. All other columns are None."""
    row: Json = dict.fromkeys(columns(with_pixels=not spacing))
    for quantity, value in measured.values.items():
        name = column(quantity, spacing)
        row[name] = round(value, 2)
        if factor := factors.get(quantity):
            row[f"{name}_low"] = round(value / factor, 2)
            row[f"{name}_high"] = round(value * factor, 2)
    return row | {"leaves_frame": measured.leaves_frame, "pieces": measured.pieces}
