"""Turn a structure's contours into a mask on any grid, and cut it anew along a grid's slices.

A contour stands for a slab as thick as the slice that it was drawn on. Here, points and indices
are in the order x, y, z, and only arrays of voxels are indexed z, y, x.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray
from scipy import ndimage
from skimage.measure import find_contours

from wardround.core.errors import InputError
from wardround.imaging.labels.drawings import fill_polygon
from wardround.imaging.volumes.geometry import Mask, Voxels

#: A row of x, y, z for each point. In millimetres in the patient's frame, unless named otherwise.
type Points = NDArray[np.float64]
#: An affine map of points, as a 4 x 4 matrix.
type Matrix = NDArray[np.float64]

_SAME_PLANE_MM = 0.1
_THICKEST_SLICE_MM = 10.5
# A small structure is cut on finer pixels than the grid's, so that it keeps its shape.
_PIXELS_ACROSS, _MOST_SUBDIVISIONS = 160, 5


def matrix_of(transform: sitk.Transform | None) -> Matrix:
    """Return a rigid transform's matrix. None stands for the identity."""
    if transform is None:
        return np.eye(4)
    origin, *ends = (np.array(transform.TransformPoint(p)) for p in np.eye(4, 3, -1).tolist())
    return _affine(np.transpose(np.subtract(ends, origin)), origin)


def index_to_patient(grid: sitk.Image) -> Matrix:
    axes = np.reshape(grid.GetDirection(), (3, 3)) * grid.GetSpacing()
    return _affine(axes, np.array(grid.GetOrigin()))


def mapped(points: Points, matrix: Matrix) -> Points:
    moved: Points = points @ matrix[:3, :3].T + matrix[:3, 3]
    return moved


def box_corners(low: Sequence[float] | Points, high: Sequence[float] | Points) -> Points:
    return np.array(list(product(*zip(low, high, strict=True))), float)


def plane_distance(structures: Sequence[Sequence[Points]]) -> float | None:
    """Return the usual distance between neighbouring contours of one structure."""
    gaps = [np.diff(_planes(outlines)[1]) for outlines in structures if outlines]
    usable = [gap for some in gaps for gap in some if gap < _THICKEST_SLICE_MM]
    return float(np.quantile(usable, 0.5, method="lower")) if usable else None


def mask_of(
    outlines: Sequence[Points],
    slice_mm: float | None,
    grid: sitk.Image,
    transform: sitk.Transform | None = None,
) -> Mask:
    """Mask the voxels whose centres are inside. `transform` maps from the grid's frame."""
    mask = np.zeros(grid.GetSize()[::-1], bool)
    placement = matrix_of(transform) @ index_to_patient(grid)
    start, size = _box_around(outlines, slice_mm, placement, grid)
    if size.min() > 0:
        box = tuple(map(slice, start[::-1], (start + size)[::-1], strict=True))
        mask[box] = _sampled(outlines, slice_mm, placement @ _affine(np.eye(3), start), size, 0)
    return mask


def on_slices(
    outlines: Sequence[Points],
    slice_mm: float | None,
    grid: sitk.Image,
    transform: sitk.Transform | None = None,
) -> list[Points]:
    """Return the structure's contours on the grid's slices, in the grid's frame."""
    to_patient = index_to_patient(grid)
    placement = matrix_of(transform) @ to_patient
    to_index, step = np.linalg.inv(placement), grid.GetSpacing()[2]
    indices = [mapped(outline, to_index) for outline in outlines]
    off_slice = max(np.abs(points[:, 2] - points[0, 2].round()).max() for points in indices)
    if max(off_slice * step, abs((slice_mm or step) - step)) < _SAME_PLANE_MM:
        kept = (points for points in indices if 0 <= points[0, 2].round() < grid.GetDepth())
        return [mapped(points, to_patient) for points in kept]
    start, size = _box_around(outlines, slice_mm, placement, grid)
    if size.min() <= 0:
        return []
    parts = np.clip(_PIXELS_ACROSS // size[:2].max(), 1, _MOST_SUBDIVISIONS)
    factors = np.array([parts, parts, 1])
    finer = _affine(np.diag(1 / factors), start + 0.5 / factors - 0.5)
    share = _sampled(outlines, slice_mm, placement @ finer, size * factors, 1)
    return outlines_of(share, to_patient @ finer)


def outlines_of(share: Voxels | Mask, to_patient: Matrix) -> list[Points]:
    """Trace, in each slice, the edge of the voxels that are more than half inside."""
    outlines = []
    for number in np.flatnonzero(share.any((1, 2))):
        # Just under a half, since a slice that lies midway between two others must not be a tie.
        for line in find_contours(np.pad(share[number], 1).astype(float), 0.499):
            steps = np.diff(line, axis=0)
            bends = np.abs(steps - np.roll(steps, 1, 0)).max(1) > 0.01
            rows, columns = line[:-1][bends].T - 1
            if len(rows) > 2:
                points = np.column_stack([columns, rows, np.full(len(rows), number)])
                outlines.append(mapped(points.astype(float), to_patient))
    return outlines


def _affine(linear: NDArray[np.float64], shift: NDArray[np.number]) -> Matrix:
    return np.vstack([np.column_stack([linear, shift]), [0, 0, 0, 1]])


def _planes(outlines: Sequence[Points]) -> tuple[Points, Points, NDArray[np.intp]]:
    """Return the normal, each plane's position along it in rising order, and each one's plane."""
    # Newell's method. The largest contour suffers least from rounded coordinates.
    normals = [np.cross(o - o[0], np.roll(o, -1, 0) - o[0]).sum(0) for o in outlines]
    normal = max([*normals, np.array([0, 0, 1e-9])], key=lambda vector: vector @ vector)
    normal = normal / np.linalg.norm(normal) * np.sign(normal[np.abs(normal).argmax()])
    positions = np.array([outline.mean(0) @ normal for outline in outlines])
    rising = np.sort(positions)
    planes = rising[np.diff(rising, prepend=-np.inf) > _SAME_PLANE_MM]
    return normal, planes, np.searchsorted(planes, positions, "right") - 1


def _box_around(
    outlines: Sequence[Points], slice_mm: float | None, placement: Matrix, grid: sitk.Image
) -> tuple[NDArray[np.int_], NDArray[np.int_]]:
    """Return the first index and the size of the part of the grid that the structure may reach."""
    points = mapped(np.concatenate(outlines), np.linalg.inv(placement))
    slab = np.linalg.solve(placement[:3, :3], _planes(outlines)[0] * (slice_mm or 0))
    margin = 1 + np.abs(slab)
    start = np.floor(points.min(0) - margin).clip(0).astype(int)
    stop = np.minimum(np.ceil(points.max(0) + margin) + 1, grid.GetSize()).astype(int)
    return start, stop - start


def _sampled(
    outlines: Sequence[Points],
    slice_mm: float | None,
    placement: Matrix,
    size: NDArray[np.int_],
    order: int,
) -> Voxels:
    """Fill the contours in their own planes, and interpolate that at a grid's voxels."""
    normal, planes, plane_of = _planes(outlines)
    spacing = np.linalg.norm(placement[:3, :3], axis=0)
    step = slice_mm or spacing[2]
    # Use the grid's own rows and columns as far as they lie in the planes, which is then exact.
    axes = placement[:3, :3].T / spacing[:, np.newaxis]
    first, second = np.delete(np.arange(3), np.abs(axes @ normal).argmax())
    across = axes[first] - (axes[first] @ normal) * normal
    across /= np.linalg.norm(across)
    basis = [across * spacing[first], np.cross(normal, across) * spacing[second], normal * step]
    origin = placement[:3, 3] + (planes[0] - placement[:3, 3] @ normal) * normal
    to_stack = np.linalg.inv(_affine(np.transpose(basis), origin))
    corners = mapped(box_corners([0, 0, 0], (size - 1).tolist()), to_stack @ placement)
    low = np.floor(corners.min(0)) - 1
    columns, rows, count = (np.ceil(corners.max(0)) + 2 - low).astype(int)
    to_stack[:3, 3] -= low

    stack = np.zeros((count, rows, columns), np.uint8)
    positions = planes[0] + (low[2] + np.arange(count)) * step
    for number, plane in enumerate(_plane_at(positions, planes, step)):
        for index in np.flatnonzero(plane_of == plane).tolist():
            stack[number] ^= _filled(mapped(outlines[index], to_stack), rows, columns)
    zyx = np.ix_([2, 1, 0, 3], [2, 1, 0, 3])
    sampled: Voxels = ndimage.affine_transform(
        stack,
        (to_stack @ placement)[zyx],
        output_shape=tuple(size[::-1]),
        output=np.float32 if order else np.uint8,
        order=order,
    )
    return sampled


def _plane_at(positions: Points, planes: Points, step: float) -> NDArray[np.intp]:
    """Return the plane whose slab holds each position, or -1."""
    gaps = np.diff(planes)
    # A wide gap is a break in the structure, unless it repeats: then the slices are thicker there.
    as_next = np.abs(np.diff(gaps, prepend=np.inf, append=np.inf)) < _SAME_PLANE_MM
    thicker = (as_next[:-1] | as_next[1:]) & (gaps < _THICKEST_SLICE_MM)
    reach = np.where((gaps < 1.5 * step) | thicker, gaps, step) / 2
    starts, ends = planes - np.r_[step / 2, reach], planes + np.r_[reach, step / 2]
    found = np.searchsorted(starts, positions, "right") - 1
    return np.where(positions <= ends[found] + 1e-6, found, -1)


def _filled(polygon: Points, rows: int, columns: int) -> Mask:
    """Mask the pixels whose centres are inside a polygon that is given in their indices."""
    mask = np.zeros((rows, columns), bool)
    try:
        fill_polygon(mask, polygon[:, :2] + 0.5)
    except ValueError as error:
        raise InputError(f"A contour cannot be filled: {error}.") from error
    return mask
