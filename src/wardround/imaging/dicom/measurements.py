"""Turn the numbers of one result into the measurements of a structured report (TID 300)."""

import math
from typing import NamedTuple

import highdicom as hd
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from wardround.core.task import Json
from wardround.imaging.dicom.concepts import PRIVATE_SCHEME, anatomy_code


class _Quantity(NamedTuple):
    name: Code
    method: Code | None = None
    derivation: Code | None = None


def _private(value: str, meaning: str) -> Code:
    return Code(value, PRIVATE_SCHEME, meaning)


def _thickness(value: str, where: str) -> _Quantity:
    return _Quantity(codes.LN.Thickness, _private(value, f"Across {where}"), codes.SCT.Mean)


_ELLIPSE = _private("ellipse", "Ellipse fitted to the outline")
# By a result's key, less its unit. No standard code means "the size of a bounding box".
_QUANTITIES = {
    "box_width": _Quantity(_private("box-width", "Width of the box (not biometry)")),
    "box_height": _Quantity(_private("box-height", "Height of the box (not biometry)")),
    "area": _Quantity(codes.SCT.Area),
    "length": _Quantity(codes.SCT.Length, _private("longest", "Longest straight distance")),
    "thickness": _thickness("midline", "the whole midline"),
    "thickness_start": _thickness("midline-start", "the first third of the midline"),
    "thickness_middle": _thickness("midline-middle", "the middle third of the midline"),
    "thickness_end": _thickness("midline-end", "the last third of the midline"),
    "circumference": _Quantity(codes.SCT.Circumference, _ELLIPSE),
    "long_axis": _Quantity(codes.SCT.LongAxis, _ELLIPSE),
    "short_axis": _Quantity(codes.SCT.ShortAxis, _ELLIPSE),
}
_UNITS = {
    "mm": codes.UCUM.Millimeter,
    "mm2": codes.UCUM.SquareMillimeter,
    "px": Code("{pixels}", "UCUM", "pixels"),
    "px2": Code("{square_pixels}", "UCUM", "square pixels"),
}
# Obstetric reporting systems look for these. They mean a length measured by ultrasound.
_FETAL_CIRCUMFERENCES = {
    codes.cid4030.Head: codes.LN.HeadCircumference,
    codes.cid12020.Skull: codes.LN.HeadCircumference,
    codes.cid12020.Abdomen: codes.LN.AbdominalCircumference,
}
_SCORE = _private("score", "Model score")
_LEVEL = _private("interval-level", "Nominal coverage of the uncertainty")
_LEVEL_PERCENT = 90


def measurements_of(result: Json, image: Dataset) -> list[hd.sr.Measurement]:
    """Return the score and each size that the result has."""
    found = [size_of(result, stem, image) for stem in _QUANTITIES]
    if "score" in result:
        found.insert(0, hd.sr.Measurement(_SCORE, result["score"], codes.UCUM.NoUnits))
    return [measurement for measurement in found if measurement is not None]


def size_of(
    result: Json, stem: str, image: Dataset, line: hd.sr.CoordinatesForMeasurement | None = None
) -> hd.sr.Measurement | None:
    """Return a size, such as "length", with its interval. `line` is where it was measured."""
    ending = next((end for end in _UNITS if _is_number(result.get(f"{stem}_{end}"))), None)
    if ending is None:
        return None
    key, unit = f"{stem}_{ending}", _UNITS[ending]
    name, method, derivation = _QUANTITIES[stem]
    organ = anatomy_code(result["label"])
    if organ and key == "circumference_mm" and image.get("Modality") == "US":
        name = _FETAL_CIRCUMFERENCES.get(organ, name)
    return hd.sr.Measurement(
        name,
        float(result[key]),
        unit,
        derivation=derivation,
        method=method,
        properties=_uncertainty(result, key, unit),
        referenced_coordinates=None if line is None else [line],
    )


def _uncertainty(result: Json, key: str, unit: Code) -> hd.sr.MeasurementProperties | None:
    """Give the interval as the standard does: as its ends' distances from the value."""
    if not all(_is_number(result.get(f"{key}_{end}")) for end in ("low", "high")):
        return None
    above, below = result[f"{key}_high"] - result[key], result[key] - result[f"{key}_low"]
    rows = (
        (codes.cid225.RangeOfUpperMeasurementUncertainty, round(float(above), 6), unit),
        (codes.cid225.RangeOfLowerMeasurementUncertainty, round(float(below), 6), unit),
        (_LEVEL, _LEVEL_PERCENT, Code("%", "UCUM", "percent")),
    )
    # highdicom's own arguments for the uncertainty would write it without a unit.
    properties = hd.sr.MeasurementProperties()
    properties.extend(
        hd.sr.NumContentItem(name, value, unit, relationship_type="HAS PROPERTIES")
        for name, value, unit in rows
    )
    return properties


def _is_number(value: float | None) -> bool:
    return value is not None and math.isfinite(value)
