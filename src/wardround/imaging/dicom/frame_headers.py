"""Gather what a DICOM header says of one frame. An enhanced image has it in functional groups."""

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


def frame_header(header: Dataset, index: int) -> Dataset:
    """Return the header with the frame's spacing, rescale and window at its top level."""
    groups = functional_groups(header, index)
    items = [groups[keyword][0] for keyword in _GROUPS if keyword in groups]
    if not items:
        return header
    merged = Dataset(dict(header.items()))
    merged.set_original_encoding(*header.original_encoding)
    for item in items:
        merged.update({element.tag: element for element in item if not element.is_empty})
    return merged
