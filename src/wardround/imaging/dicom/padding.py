"""Find the pixels that only fill up an image's rectangle (PS3.3, C.7.5.1.1.2)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from wardround.imaging.dicom.tag_numbers import integer_in


def padding_in(stored: NDArray[Any], header: Dataset) -> NDArray[np.bool_] | None:
    """Return which of the stored values are padding, or None if the header marks none."""
    value, limit = (integer_in(header, f"PixelPadding{end}") for end in ("Value", "RangeLimit"))
    if value is None:
        return None
    # Both have 16 bits, whatever the pixels have. Writers disagree on whether they are signed, so
    # they take the pixels' sign.
    word = np.int16 if stored.dtype.kind == "i" else np.uint16
    ends = np.array([value, value if limit is None else limit]).astype(word)
    padding: NDArray[np.bool_] = (stored >= ends.min()) & (stored <= ends.max())
    return padding
