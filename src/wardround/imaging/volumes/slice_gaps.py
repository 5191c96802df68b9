"""What the gap between two neighbouring slices shows, for a series on disk or still arriving."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

#: A missing slice doubles a gap. Where two blocks of slices meet, the gap is less wide.
MISSING_RATIO = 1.6
_SAME_PLACE_MM = 0.01


def has_doubled_slice(gaps: NDArray[np.float64]) -> bool:
    """Whether two slices lie in one place, but for the rounding of their positions."""
    return bool(gaps.min() < _SAME_PLACE_MM)


def has_room_for_slice(gaps: ArrayLike, usual: ArrayLike) -> NDArray[np.bool_]:
    """For each gap, whether it is so much wider than the usual one that a slice may be missing."""
    has_room: NDArray[np.bool_] = np.asarray(gaps) >= MISSING_RATIO * np.asarray(usual)
    return has_room
