"""Read an RT Structure Set, as contours in the patient's frame."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.dataelem import RawDataElement

from wardround.core.errors import InputError
from wardround.core.files import require_not_pipe
from wardround.imaging.volumes.contours import Points, plane_distance

_AREAS = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")
_NO_LENGTH = 0xFFFF_FFFF
_MAX_COORDINATE_MM = 100_000


@dataclass(frozen=True)
class Structure:
    name: str
    #: The RT ROI Interpreted Type, such as PTV, ORGAN or EXTERNAL. It may be empty.
    kind: str
    #: Closed, flat contours. One that lies inside another is a hole.
    outlines: list[Points]
    #: Points and open lines, each with its Contour Geometric Type.
    marks: list[tuple[str, Points]]
    colour: tuple[int, ...] = ()
    #: Its item of the RT ROI Observations Sequence, which may assign it a density.
    observation: Dataset | None = None


@dataclass(frozen=True)
class StructureSet:
    header: Dataset
    structures: list[Structure]
    #: The distance between the slices that it was drawn on. None if no structure spans two.
    slice_mm: float | None


def read_structure_set(path: Path) -> StructureSet:
    """Read all structures. One with the name of an earlier one gets its ROI number added."""
    require_not_pipe(path)
    try:
        # pydicom's warnings quote values, which may be a patient's.
        with warnings.catch_warnings(action="ignore"):
            header = pydicom.dcmread(path, force=True)
            if header.SOPClassUID != uid.RTStructureSetStorage:
                raise InputError(f"{path} is not an RT Structure Set.")
            structures = _structures_in(header)
            if len(frames_of(header)) > 1:
                raise InputError(
                    f"{path} has structures in several frames of reference. Export only those of "
                    "the planning CT."
                )
    except InputError:
        raise
    except Exception as error:  # pydicom has no common exception class
        raise InputError(
            f"{path} is cut short, damaged, or holds no structures. Export it again."
        ) from error
    return StructureSet(header, structures, plane_distance([s.outlines for s in structures]))


def frames_of(header: Dataset) -> set[str]:
    """Return the frames of reference that a structure set's contours are in."""
    items = header.get("StructureSetROISequence") or ()
    return {str(item.get("ReferencedFrameOfReferenceUID") or "") for item in items} - {""}


def _structures_in(header: Dataset) -> list[Structure]:
    # pydicom reads a sequence as far as the file goes, without an error.
    for raw in map(header.get_item, list(header.keys())):
        if isinstance(raw, RawDataElement) and len(raw.value or b"") < raw.length < _NO_LENGTH:
            raise EOFError
    drawn = {item.ReferencedROINumber: item for item in header.ROIContourSequence}
    observed = {i.ReferencedROINumber: i for i in header.get("RTROIObservationsSequence") or ()}
    structures: dict[str, Structure] = {}
    for item in header.StructureSetROISequence:
        number = item.ROINumber
        name = str(item.get("ROIName") or "").strip() or f"ROI {number}"
        while name in structures:
            name = f"{name} ({number})"
        drawing, observation = drawn.get(number, Dataset()), observed.get(number, Dataset())
        contours = [
            (c.ContourGeometricType, _points(c)) for c in drawing.get("ContourSequence") or ()
        ]
        # A contour that is stored twice would be its own hole.
        outlines = {points.tobytes(): points for kind, points in contours if kind in _AREAS}
        structures[name] = Structure(
            name,
            str(observation.get("RTROIInterpretedType") or ""),
            [points for points in outlines.values() if len(points) > 2],
            [(kind, points) for kind, points in contours if kind not in _AREAS and len(points)],
            tuple(int(level) for level in drawing.get("ROIDisplayColor") or ()),
            observation,
        )
    return list(structures.values())


def _points(contour: Dataset) -> Points:
    # Parse the stored text at once. pydicom would make an object of each number, which is slow.
    stored = contour.get_item("ContourData")
    text = (stored.value or b"").strip(b"\0 ") if stored is not None else b""
    points = np.array(text.split(b"\\") if text else [], float).reshape(-1, 3)
    if not (np.abs(points) < _MAX_COORDINATE_MM).all():
        raise ValueError("a contour's point is not a place")
    return points
