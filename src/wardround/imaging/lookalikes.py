"""Find near-identical frames, which must share a split even when nobody says whose they are."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Thumbnail = NDArray[np.uint8]

_SIDE = 24
# A scan moved by 1% of its width passes both. Scans of different women stayed below 0.85.
_MIN_CORRELATION = 0.95
# Screens with one layout correlate well, so no patch may differ by more than this many deviations.
_MAX_LOCAL_DIFFERENCE = 1.5
_BLOCK = 256


def thumbnail(image: Image.Image) -> Thumbnail:
    return np.asarray(image.resize((_SIDE, _SIDE), Image.Resampling.BOX)).ravel()


def first_lookalike(thumbnails: Sequence[Thumbnail]) -> list[int]:
    """For each frame, the first frame of its group. A chain of lookalikes is one group."""
    if not thumbnails:
        return []
    frames = np.stack(thumbnails).astype(np.float32)
    frames -= frames.mean(1, keepdims=True)
    frames /= np.maximum(frames.std(1, keepdims=True), 1e-6)
    first = np.arange(len(frames))
    for start in range(0, len(frames), _BLOCK):
        end = start + _BLOCK
        correlated = frames[start:end] @ frames[:end].T >= _MIN_CORRELATION * _SIDE**2
        for index, row in enumerate(correlated, start):
            for other in np.flatnonzero(row[:index]):
                if first[other] == first[index]:
                    continue
                if np.abs(frames[other] - frames[index]).max() <= _MAX_LOCAL_DIFFERENCE:
                    earlier, later = sorted((first[other], first[index]))
                    first[first == later] = earlier
    return [int(index) for index in first]
