"""Find near-identical frames, which must share a split even when nobody says whose they are."""

from collections.abc import Callable, Iterable, Iterator
from itertools import combinations_with_replacement

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Vectors = NDArray[np.float32]
Indices = NDArray[np.int64]

_SIDE = 24
# A scan moved by 1% of its width passes both. Scans of different women stayed below 0.85.
_MIN_CORRELATION = 0.95
# Screens with one layout correlate well, so no patch may differ by more than this many deviations.
_MAX_LOCAL_DIFFERENCE = 1.5
_BLOCK, _SKETCH = 512, 47
# Up to this many frames, comparing all pairs is less work than searching the trees.
_ALL_PAIRS_UP_TO = 50_000
_TREES, _LEAF = 16, 1024


def thumbnail(image: Image.Image) -> bytes:
    return image.resize((_SIDE, _SIDE), Image.Resampling.BOX).tobytes()


def first_lookalike(count: int, thumbnail_of: Callable[[int], bytes]) -> list[int]:
    """For each frame, the first frame of its group. A chain of lookalikes is one group."""

    def load(indices: Iterable[int]) -> Vectors:
        stored = np.frombuffer(b"".join(map(thumbnail_of, indices)), np.uint8)
        frames = stored.reshape(-1, _SIDE**2).astype(np.float32)
        frames -= frames.mean(1, keepdims=True)
        frames /= np.maximum(frames.std(1, keepdims=True), 1e-6)
        return frames

    earlier = np.arange(count)
    for rows, columns, possible in _candidates(count, load):
        possible &= _firsts(earlier, rows)[:, None] != _firsts(earlier, columns)
        rows, columns = rows[possible.any(1)], columns[possible.any(0)]
        these, those = load(rows), load(columns)
        correlated = these @ those.T >= _MIN_CORRELATION * _SIDE**2
        correlated &= _firsts(earlier, rows)[:, None] != _firsts(earlier, columns)
        for row in np.flatnonzero(correlated.any(1)):
            others = np.flatnonzero(correlated[row])
            alike = np.abs(those[others] - these[row]).max(1) <= _MAX_LOCAL_DIFFERENCE
            firsts = _firsts(earlier, np.append(columns[others[alike]], rows[row]))
            earlier[firsts] = firsts.min()
    return [int(first) for first in _firsts(earlier, np.arange(count))]


def _firsts(earlier: Indices, members: Indices) -> Indices:
    """Each frame points to an earlier one of its group, and the first points to itself."""
    firsts = earlier[members]
    while (firsts != earlier[firsts]).any():
        firsts = earlier[firsts]
    earlier[members] = firsts
    return firsts


def _candidates(
    count: int, load: Callable[[Iterable[int]], Vectors]
) -> Iterator[tuple[Indices, Indices, NDArray[np.bool_]]]:
    """Blocks of pairs, with those that may correlate well.

    A frame's sketch is its main components and the length of the rest. The product of two sketches
    is never below that of their frames, and takes a twelfth of the work and memory.
    """
    if not count:
        return
    sample = load(range(0, count, count // _BLOCK + 1))
    axes = np.linalg.eigh(sample.T @ sample)[1][:, : -_SKETCH - 1 : -1].copy()
    sketches = np.empty((count, _SKETCH + 1), np.float32)
    for start in range(0, count, _BLOCK):
        frames = load(range(start, min(start + _BLOCK, count))) / _SIDE
        main = frames @ axes
        rest = np.linalg.norm(frames - main @ axes.T, axis=1)
        sketches[start : start + _BLOCK] = np.c_[main, rest]
    threshold = _MIN_CORRELATION - 1e-3  # room for rounding
    for members in _neighbourhoods(sketches):
        blocks = [members[start : start + _LEAF] for start in range(0, len(members), _LEAF)]
        for rows, columns in combinations_with_replacement(blocks, 2):
            possible = sketches[rows] @ sketches[columns].T >= threshold
            if rows is columns:
                np.fill_diagonal(possible, False)
            if possible.any():
                yield rows, columns, possible


def _neighbourhoods(sketches: Vectors) -> Iterator[Indices]:
    """All frames at once or, of many, the leaves of random projection trees.

    A tree halves the frames along random lines, which seldom parts two that are alike. A pair is
    missed only if every tree parts it, and the work grows as n log n.
    """
    everyone = np.arange(len(sketches))
    if len(everyone) <= _ALL_PAIRS_UP_TO:
        yield everyone
        return
    rng = np.random.default_rng(0)
    waiting = [everyone] * _TREES
    while waiting:
        members = waiting.pop()
        if len(members) <= _LEAF:
            yield members
            continue
        # A line through two of the frames follows the ways in which they differ most.
        one, other = sketches[rng.choice(members, 2, replace=False)]
        parts = np.array_split(members, len(members) // _LEAF)
        places = np.concatenate([sketches[part] @ (one - other) for part in parts])
        waiting += np.array_split(members[np.argsort(places)], 2)
