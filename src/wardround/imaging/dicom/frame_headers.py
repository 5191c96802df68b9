"""Gather what a DICOM header says of one frame. An enhanced image has it in functional groups."""

from collections.abc import Sequence

from pydicom import Dataset

# The functional groups whose one item holds what a classic image has at its top level.
_GROUPS = ("PixelMeasuresSequence", "PixelValueTransformationSequence", "FrameVOILUTSequence")


def functional_groups(header: Dataset, index: int) -> Dataset:
    """Return the shared functional groups, and those of the frame. Frames count from 0."""
    shared = header.get("SharedFunctionalGroupsSequence") or []
    own = header.get("PerFrameFunctionalGroupsSequence") or []
    groups = Dataset()
    for item in (*shared, *own[index : index + 1]):
        groups.update({element.tag: element for element in item if not element.is_empty})
    return groups


def frame_attributes(header: Dataset, index: int, keywords: Sequence[str]) -> Dataset:
    """Return what these functional groups say of the frame. A later group wins."""
    groups, attributes = functional_groups(header, index), Dataset()
    for item in (groups[keyword][0] for keyword in keywords if keyword in groups):
        # A private element is never parsed: it is not needed, and may be malformed.
        public = (item[tag] for tag in list(item.keys()) if not tag.is_private)
        attributes.update({element.tag: element for element in public if not element.is_empty})
    return attributes


def frame_header(header: Dataset, index: int) -> Dataset:
    """Return the header with the frame's spacing, rescale and window at its top level."""
    if not (attributes := frame_attributes(header, index, _GROUPS)):
        return header
    merged = Dataset(dict(header.items()))
    merged.set_original_encoding(*header.original_encoding)
    merged.update(attributes)
    return merged
