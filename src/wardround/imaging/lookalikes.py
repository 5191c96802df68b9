"""Find near-identical frames, which must stay in one split even when they have no patient id."""

from collections.abc import Callable, Iterable, Iterator
from itertools import combinations_with_replacement

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Vectors = NDArray[np.float32]
Indices = NDArray[np.int64]

_SIDE = 24
# A scan shifted by 1% of its width passes both tests. Different patients stayed below 0.85.
_MIN_CORRELATION = 0.95
# Screens with the same layout correlate well, so also limit each pixel's difference (in SDs).
_MAX_LOCAL_DIFFERENCE = 1.5
_BLOCK, _SKETCH = 512, 47
# Up to this many frames, comparing all pairs is less work than searching the trees.
_ALL_PAIRS_UP_TO = 50_000
_TREES, _LEAF = 16, 1024


def thumbnail(image: Image.Image) -> bytes:
    return image.resize((_SIDE, _SIDE), Image.Resampling.BOX).tobytes()


def first_lookalike(count: int, thumbnail_of: Callable[[int], bytes]) -> list[int]:
    """Return for each frame the index of the first frame in its group of lookalikes.

    Groups are transitive: if A looks like B, and B like C, all three are in one.
    """

    def load(indices: Iterable[int]) -> Vectors:
        stored = np.frombuffer(b"".join(map(thumbnail_of, indices)), np.uint8)
        frames = stored.reshape(-1, _SIDE**2).astype(np.float32)
        frames -= frames.mean(1, keepdims=True)
        frames /= np.maximum(frames.std(1, keepdims=True), 1e-6)
        return frames

    parents = np.arange(count)
    for rows, columns, possible in _candidates(count, load):
        possible &= _roots(parents, rows)[:, None] != _roots(parents, columns)
        rows, columns = rows[possible.any(1)], columns[possible.any(0)]
        row_frames, column_frames = load(rows), load(columns)
        correlated = row_frames @ column_frames.T >= _MIN_CORRELATION * _SIDE**2
        correlated &= _roots(parents, rows)[:, None] != _roots(parents, columns)
        for row in np.flatnonzero(correlated.any(1)):
            others = np.flatnonzero(correlated[row])
            alike = np.abs(column_frames[others] - row_frames[row]).max(1) <= _MAX_LOCAL_DIFFERENCE
            roots = _roots(parents, np.append(columns[others[alike]], rows[row]))
            parents[roots] = roots.min()
    return [int(first) for first in _roots(parents, np.arange(count))]


def _roots(parents: Indices, members: Indices) -> Indices:
    """Union-find: follow each member's parents to its group's first frame, and shorten the path."""
    roots = parents[members]
    while (roots != parents[roots]).any():
        roots = parents[roots]
    parents[members] = roots
    return roots


def _candidates(
    count: int, load: Callable[[Iterable[int]], Vectors]
) -> Iterator[tuple[Indices, Indices, NDArray[np.bool_]]]:
    """Yield blocks of frame pairs, each with a mask of the pairs that may correlate well.

    A frame's sketch is its principal components and the norm of the rest. The dot product of two
    sketches is an upper bound on that of their frames, for a twelfth of the work and memory.
    """
    if not count:
        return
    sample = load(range(0, count, count // _BLOCK + 1))
    axes = np.linalg.eigh(sample.T @ sample)[1][:, : -_SKETCH - 1 : -1].copy()
    sketches = np.empty((count, _SKETCH + 1), np.float32)
    for start in range(0, count, _BLOCK):
        frames = load(range(start, min(start + _BLOCK, count))) / _SIDE
        components = frames @ axes
        rest = np.linalg.norm(frames - components @ axes.T, axis=1)
        sketches[start : start + _BLOCK] = np.c_[components, rest]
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
    """Yield the sets of frames to compare: all, or if many, leaves of random projection trees.

    A tree halves the frames along random lines, which seldom separates two similar ones. A pair is
    missed only if every tree separates it, and the work grows as n log n.
    """
    indices = np.arange(len(sketches))
    if len(indices) <= _ALL_PAIRS_UP_TO:
        yield indices
        return
    rng = np.random.default_rng(0)
    pending = [indices] * _TREES
    while pending:
        members = pending.pop()
        if len(members) <= _LEAF:
            yield members
            continue
        # A line through two of the frames tends to follow the directions of most variance.
        one, other = sketches[rng.choice(members, 2, replace=False)]
        parts = np.array_split(members, len(members) // _LEAF)
        projections = np.concatenate([sketches[part] @ (one - other) for part in parts])
        pending += np.array_split(members[np.argsort(projections)], 2)
