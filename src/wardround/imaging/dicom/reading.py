"""Open a DICOM image or cine loop, and read its patient, ultrasound region and pixel spacing."""

import math
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from PIL import Image
from pydicom import Dataset, uid
from pydicom.filereader import read_partial

from wardround.core.cases.patient_ids import real_id
from wardround.core.errors import InputError
from wardround.core.files import require_not_pipe
from wardround.core.seeds import digest
from wardround.imaging.dicom.frame_headers import frame_header
from wardround.imaging.dicom.grey_values import GreyFrames
from wardround.imaging.dicom.pixel_data import DicomImage
from wardround.imaging.dicom.tag_numbers import numbers
from wardround.imaging.formats.recording import (
    BY_NAME,
    FIRST_READER,
    Recording,
    Region,
    Stretch,
    decoding,
)

# Values of the US Region Calibration module (PS3.3, C.8.5.5).
_TWO_DIMENSIONS, _TISSUE_OR_FLOW, _CENTIMETRES = 1, (1, 2), 3
_SOP_CLASS_UID = 0x0008_0016
# The second is the label map, which pydicom does not know yet.
_SEGMENTATIONS = (uid.SegmentationStorage, "1.2.840.10008.5.1.4.1.1.66.7")
_CORNERS = ("MinX0", "MinY0", "MaxX1", "MaxY1")


def may_hold_image(path: Path) -> bool:
    """False for a report, a structure set and so on. True if damaged, so that reading says so."""
    kind = sop_class_of(path)
    return kind not in _SEGMENTATIONS and ("Image" in kind.name or not kind.keyword)


def is_segmentation(path: Path) -> bool:
    return sop_class_of(path) in _SEGMENTATIONS


def sop_class_of(path: Path) -> uid.UID:
    """Return the kind of a file, or an empty UID if it is damaged."""
    try:
        require_not_pipe(path)
        # Old files have no file meta information, so look in the data set first.
        with path.open("rb") as file:
            header = read_partial(file, lambda tag, *_: tag > _SOP_CLASS_UID, force=True)
        return uid.UID(header.get("SOPClassUID") or header.file_meta.MediaStorageSOPClassUID)
    except Exception:
        return uid.UID("")


def open_dicom(path: Path, reader_version: int) -> Recording:
    image = DicomImage(path)
    header = image.header
    with decoding(path):
        if header.get("SOPClassUID") in _SEGMENTATIONS:
            raise InputError(f"{path} is a segmentation, and no scan. Give the image it refers to.")
        patient = real_id(str(header.get("PatientID") or ""))
        clues = () if patient else patient_clues(header)
        areas = [
            area
            for area in header.get("SequenceOfUltrasoundRegions") or ()
            if area.get("RegionSpatialFormat") == _TWO_DIMENSIONS
            and area.get("RegionDataType", 1) in _TISSUE_OR_FLOW
        ]
        region = _region(areas, header.Columns, header.Rows)
        stale = bool(areas) and region is None
        is_first = reader_version == FIRST_READER
        spacing = None if stale else _spacing(areas, [header] if is_first else _by_frame(image))
        stretch = None if is_first else _stretch(image, spacing)
    if stretch:
        region, spacing = region and stretch.region(region), spacing and stretch.spacing(spacing)
    decode = partial(_decode, image, reader_version)
    return Recording(path, decode, patient, region, spacing, stale, header, clues, stretch)


def patient_clues(header: Dataset) -> tuple[str, ...]:
    """Return what links files without a Patient ID: the study UID, and name with birth date."""
    examination = str(header.get("StudyInstanceUID") or "").casefold()
    name = real_id(str(header.get("PatientName") or "").replace("^", " ")).casefold()
    if re.search(
        r"\b(anon|anonym\w*|unknown|patient)\b(?!.*\d)", name
    ):  # anonymisers' placeholders
        name = ""
    # Hashed, so that no name reaches a log or a table of scores.
    person = name and f"{BY_NAME}{digest(name, str(header.get('PatientBirthDate') or ''))[:16]}"
    return tuple(filter(None, (examination, person)))


def _decode(image: DicomImage, reader_version: int) -> Iterator[Image.Image]:
    with decoding(image.path):
        if image.is_video:
            from wardround.imaging.formats.video import decode_video

            yield from decode_video(image.path, image.video_stream())
        else:
            yield from GreyFrames(image, reader_version)


def _by_frame(image: DicomImage) -> list[Dataset]:
    described = len(image.header.get("PerFrameFunctionalGroupsSequence") or ())
    return [frame_header(image.header, index) for index in range(described or 1)]


def _stretch(image: DicomImage, spacing: tuple[float, float] | None) -> Stretch | None:
    """Say how Pixel Aspect Ratio stretches the picture, unless its calibration contradicts that."""
    ratio = numbers(image.header, "PixelAspectRatio")
    if len(ratio) == 2 and min(ratio) > 0:
        down, across = (side / min(ratio) for side in ratio)
        stretch = Stretch.by((image.header.Columns, image.header.Rows), across, down)
    elif image.is_video:
        from wardround.imaging.formats.video import stretch_of_video

        stretch = stretch_of_video(image.path, image.video_stream())
    else:
        return None
    if stretch and spacing and not math.isclose(*stretch.spacing(spacing), rel_tol=0.02):
        return None
    return stretch


def _region(areas: list[Dataset], width: int, height: int) -> Region | None:
    """Return the box around the 2D areas, or None if the picture has been rescaled since."""
    corners = [[area.get(f"RegionLocation{name}") for name in _CORNERS] for area in areas]
    if not corners or any(None in box for box in corners):
        return None
    lefts, tops, rights, bottoms = zip(*corners, strict=True)
    left, top, right, bottom = max(min(lefts), 0), max(min(tops), 0), max(rights), max(bottoms)
    # A region includes its last pixel, though some scanners give the one after it.
    fits = right <= width and bottom <= height
    # If the region still ends at one edge, the picture was cropped and has kept its scale.
    was_cut = right in (width - 1, width) or bottom in (height - 1, height)
    region = Region(left, top, min(right + 1, width), min(bottom + 1, height))
    has_area = region.right > left + 1 and region.bottom > top + 1
    return region if has_area and (fits or was_cut) else None


def _spacing(areas: list[Dataset], frames: list[Dataset]) -> tuple[float, float] | None:
    """Return a pixel's width and height in mm, or None if it is unknown or not one size."""
    spacings: set[tuple[float, ...]] = {
        tuple(10 * abs(area.get(f"PhysicalDelta{axis}") or 0) for axis in "XY")
        for area in areas
        if all(area.get(f"PhysicalUnits{axis}Direction") == _CENTIMETRES for axis in "XY")
    }
    # Pixel Spacing gives the distance between rows first.
    spacings = spacings or {tuple(numbers(frame, "PixelSpacing")[::-1]) for frame in frames}
    if [len(spacing) for spacing in spacings] != [2]:
        return None
    across, down = spacings.pop()
    return (across, down) if 0 < across < math.inf and 0 < down < math.inf else None
