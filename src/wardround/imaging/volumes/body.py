"""Find the body in an upright scan, and tell whether the field of view cuts it off."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, optimize
from skimage.measure import block_reduce

from wardround.imaging.volumes.geometry import Mask, Voxels
from wardround.imaging.volumes.hounsfield import AIR, tissue_level, without_haze

# This is fine enough for an outline, and a head rest's shell is thinner than two such voxels.
_WORKING_MM = 2.0
_MARGIN_MM = 8.0
_MIN_SHARE_OF_LARGEST = 0.01
# The least contact with the field's edge that counts as a cut. A grazing shoulder has less.
_MIN_CUT_MM2 = 1500
_WHOLE_RIM = 0.9
_MIN_CONE_SLOPE = 2


def body_mask(hu: Voxels, spacing: Sequence[float]) -> Mask:
    """Mask the body, the air inside it and a margin. Limbs are included, a thin couch is not."""
    coarse, size, steps = _coarse(hu, spacing)
    body = _solid_body(coarse, size)
    # A lung cut open by the field of view is not a closed hole, but lies between the chest walls.
    between = _between(body, axis=1) | _between(body, axis=2)
    lung = ndimage.binary_opening(between & ~body & (coarse > AIR + 80), np.ones((1, 3, 3)))
    filled = np.stack([ndimage.binary_fill_holes(plane) for plane in body | lung])
    if not filled.any():
        return np.zeros(hu.shape, bool)
    near: Mask = ndimage.distance_transform_edt(~filled, sampling=size) <= _MARGIN_MM
    return near.repeat(steps[1], 1).repeat(steps[2], 2)[:, : hu.shape[1], : hu.shape[2]]


def _coarse(hu: Voxels, spacing: Sequence[float]) -> tuple[Voxels, list[float], list[int]]:
    """Downsample within slices. Return the voxels, their spacing, and the factor for each axis."""
    steps = [1, *(max(1, int(_WORKING_MM / step)) for step in spacing[1:])]
    coarse = block_reduce(hu, tuple(steps), np.mean, cval=AIR) if max(steps) > 1 else hu
    return without_haze(coarse), np.multiply(spacing, steps).tolist(), steps


def _solid_body(hu: Voxels, spacing: Sequence[float]) -> Mask:
    # The threshold is well below halfway to tissue, since shading can darken one side by 400 HU.
    solid = hu > AIR + 0.35 * (tissue_level(hu) - AIR)
    kernel = np.ones([1, *(max(2, round(6 / step)) for step in spacing[1:])])
    labels, _ = ndimage.label(ndimage.binary_opening(solid, kernel))
    sizes = np.bincount(labels.ravel())
    sizes[0] = 0
    kept: Mask = (sizes > _MIN_SHARE_OF_LARGEST * sizes.max())[labels]
    return kept


def _between(mask: Mask, axis: int) -> Mask:
    after = np.logical_or.accumulate(mask, axis)
    both: Mask = after & np.flip(np.logical_or.accumulate(np.flip(mask, axis), axis), axis)
    return both


def field_of_view(hu: Voxels) -> Mask:
    """Return a 2D mask of the field of view. Outside it, no noise makes the slices differ."""
    inside: Mask = ndimage.binary_fill_holes((hu.max(0) > hu.min(0)) | (hu[0] > AIR + 100))
    return inside


def is_cut_off(hu: Voxels, spacing: Sequence[float]) -> bool:
    """Whether the body reaches the side of the field of view: the array's edge, or a cylinder.

    The top and bottom do not count, since every scan ends there.
    """
    coarse, size, _ = _coarse(hu, spacing)
    tissue = _solid_body(coarse, size).sum(0)
    edge = tissue[[0, -1]].sum() * size[2] + tissue[:, [0, -1]].sum() * size[1]
    if edge * size[0] >= _MIN_CUT_MM2:
        return True
    return any(circle.contact_mm2 >= _MIN_CUT_MM2 for circle in _circles(coarse, tissue, size))


def measured_region(hu: Voxels, spacing: Sequence[float]) -> Mask:
    """Mask the voxels that the scanner measured, less the field's rim, where values are poor."""
    coarse, size, steps = _coarse(hu, spacing)
    circles = list(_circles(coarse, _solid_body(coarse, size).sum(0), size))
    # A circle with data all round is the field's edge. If air has no noise, only a cut shows it.
    edges = [c for c in circles if c.seen_share >= _WHOLE_RIM or c.contact_mm2 >= _MIN_CUT_MM2]
    if field_of_view(coarse).all():
        edges = []
    circle = max(edges or circles[:1], key=lambda c: c.seen_share)
    radii = np.full(len(hu), circle.radius if edges else np.inf)

    distance = _distances(coarse.shape[1:], size[1:], circle.centre)
    reach = np.array([distance[plane > max(plane.min(), AIR)].max(initial=0) for plane in coarse])
    is_blank = np.ptp(hu, (1, 2)) == 0
    filled = np.flatnonzero(~is_blank)
    # The beam's cone narrows the first and last slices, far more steeply than a body tapers.
    for inwards in (filled, filled[::-1]):
        for outer, inner in pairwise(inwards):
            if reach[inner] - reach[outer] < _MIN_CONE_SLOPE * size[0]:
                break
            radii[outer] = reach[outer]
    radii[is_blank] = 0
    centre = circle.centre + (np.array(steps[1:]) - 1) / 2 * spacing[1:]
    limits = radii[:, np.newaxis, np.newaxis] - _shell_mm(size)
    measured: Mask = _distances(hu.shape[1:], spacing[1:], centre) <= limits
    return measured


class _Circle(NamedTuple):
    """A guess at the field's edge, in millimetres from the first voxel."""

    centre: NDArray[np.float64]
    radius: float
    #: The area over which the body touches it.
    contact_mm2: float
    #: The share of its rim where the scan has data.
    seen_share: float


def _circles(hu: Voxels, tissue: NDArray[np.int_], size: Sequence[float]) -> Iterator[_Circle]:
    """`tissue` counts, for each pixel, the slices in which it is part of the body."""
    in_view = field_of_view(hu)
    rim = np.argwhere(in_view & ~ndimage.binary_erosion(in_view)) * size[1:]
    middle = (np.array(in_view.shape) - 1) / 2 * size[1:]
    # A scan that was cropped afterwards no longer has the cylinder's axis in its middle.
    fitted_centre = optimize.minimize(
        lambda centre: np.hypot(*(rim - centre).T).max(), rim.mean(0), method="Nelder-Mead"
    ).x
    shell = _shell_mm(size)
    for centre in (middle, fitted_centre):
        distance = _distances(in_view.shape, size[1:], centre)
        radius = distance[in_view].max()
        outermost = (distance > radius - shell) & (distance <= radius)
        contact = tissue[outermost & in_view].sum() * np.prod(size) / shell
        yield _Circle(centre, radius, contact, in_view[outermost].mean())


def _shell_mm(size: Sequence[float]) -> float:
    return max(*size[1:], 2 * _WORKING_MM)


def _distances(
    shape: Sequence[int], spacing: Sequence[float], centre: NDArray[np.float64]
) -> NDArray[np.float64]:
    rows, columns = np.indices(shape, sparse=True)
    distance: NDArray[np.float64] = np.hypot(
        rows * spacing[0] - centre[0], columns * spacing[1] - centre[1]
    )
    return distance
