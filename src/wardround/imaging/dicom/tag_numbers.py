"""Read the numbers in a DICOM tag, which may be absent, empty or badly written."""

import math
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.multival import MultiValue

# An Integer String ends here (PS3.5, 6.2), and no real count or length in mm comes near it.
_LIMIT = 2**31


def numbers(header: Dataset, keyword: str) -> list[float]:
    """Return a tag's values, without any that is empty or no number."""
    value, found = header.get(keyword), []
    for part in value if isinstance(value, MultiValue | list) else [value]:
        with suppress(ValueError):
            # Some writers use their locale's decimal comma.
            found.append(float(str(part).replace(",", ".")))
    return list(filter(math.isfinite, found))


def first_number(header: Dataset, keyword: str) -> float | None:
    return next(iter(numbers(header, keyword)), None)


def integer_in(header: Dataset, keyword: str) -> int | None:
    number = first_number(header, keyword)
    return int(number) if number is not None and abs(number) < _LIMIT else None


def vector_in(header: Dataset, keyword: str, length: int) -> NDArray[np.float64] | None:
    """Return a position, a size or directions, or None unless it has `length` usable numbers."""
    values = np.array(numbers(header, keyword))
    return values if len(values) == length and (np.abs(values) < _LIMIT).all() else None
