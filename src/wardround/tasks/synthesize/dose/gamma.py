"""The gamma index of Low and others (Med Phys 25:656, 1998), with a global dose criterion."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from wardround.imaging.volumes.geometry import Mask, Voxels

#: The search moves in steps of this fraction of the distance criterion.
_STEPS = 10
_POINTS_AT_ONCE, _VOXELS_AT_ONCE = 128, 4096


def gamma_index(
    reference: Voxels,
    evaluated: Voxels,
    region: Mask,
    spacing: Sequence[float],
    dose: float,
    distance_mm: float,
) -> Voxels:
    """Return gamma for each voxel of the region. `dose` is the criterion, in the doses' unit.

    The evaluated dose is interpolated linearly. The search ends at `distance_mm`, which finds every
    gamma up to 1. A higher value says that the voxel fails, and is at least its true gamma.
    """
    reach = np.ceil(distance_mm / np.array(spacing)).astype(int)
    neighbours = np.array(list(product(*(range(-n, n + 1) for n in reach))))
    points = _search_points()
    # All voxels search the same offsets, so interpolation is one product with these weights.
    in_voxels = points * distance_mm / np.array(spacing)
    weights = (1 - abs(in_voxels - neighbours[:, None])).clip(min=0).prod(-1).astype(np.float32)
    distances = np.square(points).sum(1).astype(np.float32)

    padded = np.pad(evaluated, [(n, n) for n in reach], "edge")
    centres = np.ravel_multi_index(tuple((np.argwhere(region) + reach).T), padded.shape)
    strides = neighbours @ [padded[0].size, padded.shape[2], 1]
    wanted, squared = reference[region], np.empty(len(centres), np.float32)
    for start in range(0, len(centres), _VOXELS_AT_ONCE):
        some = slice(start, start + _VOXELS_AT_ONCE)
        differences = (padded.ravel()[centres[some, None] + strides] - wanted[some, None]) / dose
        squared[some] = _least(differences, weights, distances)
    gamma: Voxels = np.sqrt(squared)
    return gamma


def _search_points() -> NDArray[np.float64]:
    """Return the offsets within a sphere of radius 1, the nearest first."""
    steps = np.indices([2 * _STEPS + 1] * 3).reshape(3, -1).T - _STEPS
    squared = np.square(steps).sum(1)
    nearest = steps[np.argsort(squared, kind="stable")][: (squared <= _STEPS**2).sum()]
    # Beams often run along the grid's axes. A tilted lattice has far more depths along those.
    return np.asarray(Rotation.from_rotvec([0.3, 0.5, 0.7]).apply(nearest / _STEPS))


def _least(differences: Voxels, weights: Voxels, distances: Voxels) -> Voxels:
    """Return gamma squared for each row, which holds the dose differences around one voxel."""
    least: Voxels = np.square(differences @ weights[:, 0])
    # Where all neighbours are too hot or too cold, so is every point between them.
    open_rows = np.flatnonzero((differences.min(1) <= 1) & (differences.max(1) >= -1))
    for start in range(1, len(distances), _POINTS_AT_ONCE):
        open_rows = open_rows[least[open_rows] > distances[start]]
        if not open_rows.size:
            break
        some = slice(start, start + _POINTS_AT_ONCE)
        found = np.square(differences[open_rows] @ weights[:, some]) + distances[some]
        least[open_rows] = np.minimum(least[open_rows], found.min(1))
    return least
