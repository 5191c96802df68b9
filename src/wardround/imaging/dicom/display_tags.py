"""Pick out the tags that say how grey values are shown, and leave out those that are unusable.

pydicom applies them, but raises an error for an empty or inconsistent one.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from wardround.imaging.dicom.tag_numbers import first_number, numbers

#: The value that stands for white in the VOI table of `display_tags`.
TABLE_WHITE = 2**16 - 1
_WINDOW_FUNCTIONS = ("LINEAR", "LINEAR_EXACT", "SIGMOID")


def display_tags(header: Dataset, *, repair: bool) -> Dataset:
    """Return the rescale or modality table, and the VOI table or window, as far as they are valid.

    Without `repair`, a value that is valid but implausible is kept.
    """
    tags = Dataset()
    tags.set_original_encoding(False, True)
    inverted = str(header.get("PhotometricInterpretation")).upper() == "MONOCHROME1"
    inverted |= header.get("PresentationLUTShape") == "INVERSE"
    tags.PhotometricInterpretation = "MONOCHROME1" if inverted else "MONOCHROME2"
    tags.BitsStored = header.get("BitsStored") or header.BitsAllocated
    tags.PixelRepresentation = header.get("PixelRepresentation") or 0
    slope, intercept = (first_number(header, key) for key in ("RescaleSlope", "RescaleIntercept"))
    if repair and (slope or intercept):
        slope, intercept = slope or 1, intercept or 0
    if slope and intercept is not None:
        tags.RescaleSlope, tags.RescaleIntercept = slope, intercept
    for keyword in ("ModalityLUTSequence", "VOILUTSequence"):
        items = header.get(keyword) or ()
        if item := next(filter(_is_table, items), None):
            is_voi = keyword == "VOILUTSequence"
            setattr(tags, keyword, [_table(item, header, stretch=is_voi, repair=repair)])
    windows = zip(numbers(header, "WindowCenter"), numbers(header, "WindowWidth"), strict=False)
    if window := next(((centre, width) for centre, width in windows if width > 0), None):
        centre, width = window
        function = str(header.get("VOILUTFunction")).upper()
        if function not in _WINDOW_FUNCTIONS or function == "LINEAR":
            function = "LINEAR" if width >= 1 else "LINEAR_EXACT"
        tags.WindowCenter, tags.WindowWidth, tags.VOILUTFunction = centre, width, function
    return tags


def _is_table(item: Dataset) -> bool:
    return len(numbers(item, "LUTDescriptor")) == 3 and bool(item.get("LUTData"))


def _table(item: Dataset, header: Dataset, *, stretch: bool, repair: bool) -> Dataset:
    """Return the table with entries of 16 bits. With `stretch`, its white becomes `TABLE_WHITE`."""
    count, first, bits = (int(number) for number in numbers(item, "LUTDescriptor"))
    entries = _entries(item.LUTData, count % 2**16 or 2**16, header)
    if repair and first + len(entries) > 2**16:  # a negative first value, written as unsigned
        first -= 2**16
    # Some scanners state 16 bits for entries of 12, and some the reverse.
    if repair and not 2 ** (bits - 2) <= entries.max() < 2**bits:
        bits = max(int(entries.max()).bit_length(), 1)
    if stretch:
        entries = (entries / (2**bits - 1) * TABLE_WHITE).round().clip(0, TABLE_WHITE)
    table = Dataset()
    table.add_new("LUTDescriptor", "SS" if first < 0 else "US", [len(entries) % 2**16, first, 16])
    table.add_new("LUTData", "OW", entries.astype("<u2").tobytes())
    return table


def _entries(data: Any, count: int, header: Dataset) -> NDArray[np.int64]:
    if isinstance(data, bytes):
        word = ">u2" if header.original_encoding[1] is False else "<u2"
        # Entries of 8 bits may be packed two to a word.
        data = np.frombuffer(data, "u1" if len(data) in (count, count + 1) else word)
    return np.array(data, np.int64, ndmin=1)[:count]
