"""Write masks as a DICOM Segmentation that refers to their image, or to frames of a cine."""

import copy
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

import highdicom as hd
import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.pixels.utils import pack_bits
from pydicom.sr.codedict import codes
from pydicom.tag import Tag

from wardround.imaging.dicom.concepts import anatomy_code, declare_private_scheme, private_code
from wardround.imaging.dicom.writing import (
    UTF_8,
    has_frames,
    long_string,
    series_description,
    software_versions,
    source_image,
    write_dicom,
)
from wardround.imaging.labels.drawings import resized

type Masks = Mapping[str, NDArray[np.bool_]]

_STILL = uid.SecondaryCaptureImageStorage
_PLACEMENT = (
    "FrameOfReferenceUID",
    "ImagePositionPatient",
    "ImageOrientationPatient",
    "PixelSpacing",
    "SliceThickness",
)


def write_segmentation(
    path: Path,
    header: Dataset,
    masks: Mapping[int, Masks],
    classes: Sequence[str],
    model: str,
    *,
    unfamiliar: bool = False,
) -> None:
    """Write a binary segmentation with a segment for each of `classes`, numbered from 1.

    `masks` are by frame, from 0, and by class. They cover the whole image, and may overlap. A class
    that a given frame lacks is written as empty there. `model` is the hash of the model.
    Raises `UnfitHeaderError` if no segmentation can refer to this image.
    """
    masks = dict(sorted(masks.items())) or {0: {}}
    with source_image(header) as image:
        empty = np.zeros((image.Rows, image.Columns), bool)
        planes = np.array(
            [
                [resized(found.get(name, empty), image.Columns, image.Rows) for name in classes]
                for found in masks.values()
            ]
        )
        content = _of_one_frame(_as_still(image), planes[0], classes, model)
        for element in content.iterall():
            if element.keyword == "ReferencedSOPClassUID" and element.value == _STILL:
                element.value = image.SOPClassUID
        if "FrameOfReferenceUID" not in content:
            content.PatientOrientation = image.get("PatientOrientation")  # required, even if empty
        if has_frames(image):
            _extend_to_frames(content, list(masks), planes)
        content.SeriesDescription = series_description("outlines", unfamiliar=unfamiliar)
        declare_private_scheme(content)
        write_dicom(path, content)


def _as_still(image: Dataset) -> Dataset:
    """Return a header that highdicom accepts.

    It refuses a cine without a frame of reference, and a slice with only part of its position.
    The standard allows both, if each mask refers to the pixels that it covers.
    """
    still = copy.deepcopy(image)
    if has_frames(image) or not all(image.get(keyword) for keyword in _PLACEMENT):
        still.SOPClassUID = _STILL
        for keyword in (*_PLACEMENT, "NumberOfFrames"):
            still.pop(keyword, None)
    return still


def _of_one_frame(
    still: Dataset, planes: NDArray[np.bool_], classes: Sequence[str], model: str
) -> Dataset:
    algorithm = hd.AlgorithmIdentificationSequence(
        "wardround", codes.cid7162.ArtificialIntelligence, version("wardround")
    )
    segments = []
    for number, name in enumerate(classes, 1):
        organ = anatomy_code(name)
        category = codes.cid7150.AnatomicalStructure if organ else codes.cid7150.Tissue
        kind = organ or private_code(name)
        segments.append(
            hd.seg.SegmentDescription(
                number, long_string(name), category, kind, "AUTOMATIC", algorithm
            )
        )
    return hd.seg.Segmentation(
        source_images=[still],
        pixel_array=np.moveaxis(planes, 0, -1)[np.newaxis],
        segmentation_type="BINARY",
        segment_descriptions=segments,
        series_instance_uid=hd.UID(),
        series_number=901,
        sop_instance_uid=hd.UID(),
        instance_number=1,
        manufacturer="wardround",
        manufacturer_model_name="wardround",
        software_versions=software_versions(model),  # type: ignore[arg-type]
        device_serial_number=model,
        content_label="WARDROUND",
        # An empty mask says that the frame was looked at, and the class not found.
        omit_empty_frames=False,
        specific_character_set=UTF_8,
    )


def _extend_to_frames(content: Dataset, frames: Sequence[int], planes: NDArray[np.bool_]) -> None:
    """Repeat the first frame's description for each of the cine's `frames`, and store `planes`."""
    dimension = copy.deepcopy(content.DimensionIndexSequence[0])
    dimension.DimensionIndexPointer = Tag("TemporalPositionIndex")
    dimension.FunctionalGroupPointer = Tag("FrameContentSequence")
    dimension.DimensionDescriptionLabel = "Order in the source image"
    content.DimensionIndexSequence = [content.DimensionIndexSequence[0], dimension]
    groups = []
    for segment, first in enumerate(content.PerFrameFunctionalGroupsSequence, 1):
        for index, frame in enumerate(frames, 1):
            group = copy.deepcopy(first)
            group.FrameContentSequence[0].DimensionIndexValues = [segment, index]
            group.FrameContentSequence[0].TemporalPositionIndex = index
            source = group.DerivationImageSequence[0].SourceImageSequence[0]
            source.ReferencedFrameNumber = frame + 1
            groups.append(group)
    content.PerFrameFunctionalGroupsSequence = groups
    content.NumberOfFrames = len(groups)
    content.SegmentsOverlap = "YES" if (planes.sum(1, np.uint16) > 1).any() else "NO"
    content.PixelData = pack_bits(planes.swapaxes(0, 1).ravel())
