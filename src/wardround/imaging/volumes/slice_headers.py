"""Read the header of each CT slice in a DICOM file. An enhanced file has one for each frame."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.tag import Tag

from wardround.core.errors import InputError
from wardround.core.files import require_not_pipe
from wardround.imaging.dicom.frame_headers import frame_attributes
from wardround.imaging.dicom.tag_numbers import numbers, vector_in
from wardround.imaging.formats.recording import decoding

_CT_CLASSES = {
    uid.CTImageStorage,
    uid.EnhancedCTImageStorage,
    uid.LegacyConvertedEnhancedCTImageStorage,
}
# Scanners store these as CT images too. Only the first is the standard's word.
_NOT_SLICES = {"LOCALIZER", "SCOUT", "TOPOGRAM", "SURVIEW", "SCREEN SAVE", "CT_SOM5 PROT"}
_GEOMETRY = {
    "Rows": 1,
    "Columns": 1,
    "PixelSpacing": 2,
    "ImageOrientationPatient": 6,
    "ImagePositionPatient": 3,
}
_IDENTIFIERS = ("SeriesInstanceUID", "FrameOfReferenceUID", "SOPInstanceUID", "PatientID")
# The functional groups that hold what a classic slice has in its own header. Later ones win.
_GROUPS = (
    "UnassignedSharedConvertedAttributesSequence",
    "UnassignedPerFrameConvertedAttributesSequence",
    "CTImageFrameTypeSequence",
    "PixelMeasuresSequence",
    "PlaneOrientationSequence",
    "PlanePositionSequence",
    "PixelValueTransformationSequence",
)


def headers_of(path: Path) -> list[Dataset]:
    """Return a classic header for each slice, or none for a localiser, a plan and so on.

    Each has its `filename`. That of an enhanced file's frame has a Referenced Frame Number.
    """
    require_not_pipe(path)
    with reading_dicom(path):
        content = pydicom.dcmread(path, stop_before_pixels=True, force=True)
        kind = content.get("SOPClassUID") or content.file_meta.get("MediaStorageSOPClassUID")
        if kind is None or not kind.is_valid:
            raise InputError(f"{path} is cut short, or is not DICOM. Export it again.")
        if kind not in _CT_CLASSES:
            return []
        content.SOPClassUID = kind
        for keyword in _IDENTIFIERS:
            content.get(keyword)  # parse it now, while warnings are off
        headers = [header for header in _frames(path, content) if is_slice(header)]
        for header in headers:
            for keyword, count in _GEOMETRY.items():
                if vector_in(header, keyword, count) is None:
                    raise InputError(f"{path} is cut short, or lacks {keyword}. Export it again.")
    return headers


@contextmanager
def reading_dicom(path: Path) -> Iterator[None]:
    """Pass on the library's reason for a failure. Hide its warnings, which quote patients' tags."""
    with decoding(path), warnings.catch_warnings(action="ignore"):
        yield


def position_of(header: Dataset) -> NDArray[np.float64]:
    """Return the centre of the slice's first pixel, in the patient's frame."""
    return np.array(numbers(header, "ImagePositionPatient"))


def axes_of(header: Dataset) -> NDArray[np.float64]:
    """Return three rows: the directions along a row, down a column, and normal to the slice."""
    along_row, down_column = np.reshape(numbers(header, "ImageOrientationPatient"), (2, 3))
    return np.array([along_row, down_column, np.cross(along_row, down_column)])


def file_of(header: Dataset) -> Path:
    return Path(str(header.filename))


def frame_of(header: Dataset) -> int | None:
    """Return the slice's frame in its file, counted from 1, or None if the file has no others."""
    number = header.get("ReferencedFrameNumber")
    return int(number) if number else None


def name_of(header: Dataset) -> str:
    name, frame = file_of(header).name, frame_of(header)
    return f"frame {frame} of {name}" if frame else name


def _frames(path: Path, content: Dataset) -> Iterator[Dataset]:
    count = int(content.get("NumberOfFrames") or 1)
    frames = content.get("PerFrameFunctionalGroupsSequence") or ()
    if not frames and count == 1:
        content.pop("ReferencedFrameNumber", None)
        yield content
        return
    if len(frames) != count:
        raise InputError(
            f"{path} is cut short, or lacks its frames' positions: it has {count} frames, and "
            f"{len(frames)} items in (5200,9230). Export it again, as one file for each slice."
        )
    common = content[: Tag("SharedFunctionalGroupsSequence")]
    for index in range(count):
        header = common[:]
        header.update(frame_attributes(content, index, _GROUPS))
        header.add_new("ReferencedFrameNumber", "IS", index + 1)
        header.filename = str(path)
        yield header


def is_slice(header: Dataset) -> bool:
    kinds = np.ravel(header.get("FrameType") or header.get("ImageType") or "")
    return _NOT_SLICES.isdisjoint(kinds)
