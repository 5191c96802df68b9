"""Tell a cone-beam scan by the names in its header, since DICOM has no tag for it."""

import re

from pydicom import Dataset

# The usual words, and the names of linacs' imagers.
_CONE_BEAM = re.compile(r"cbct|cone.?beam|on-board imager|patient verification|\bxvi\b", re.I)
_NAMING_TAGS = ("ManufacturerModelName", "SeriesDescription", "ProtocolName", "ImageType")


def is_named(header: Dataset, pattern: re.Pattern[str]) -> bool:
    """Whether the scanner's model, the description, the protocol or the image type matches."""
    return any(pattern.search(str(header.get(tag) or "")) for tag in _NAMING_TAGS)


def is_named_cone_beam(header: Dataset) -> bool:
    """Many cone-beam scans are not named so."""
    return is_named(header, _CONE_BEAM)
