"""Find the body in an upright scan, and tell whether the field of view cuts it off."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage, optimize
from skimage.measure import block_reduce

from wardround.imaging.volumes.geometry import Mask, Voxels
from wardround.imaging.volumes.hounsfield import AIR, tissue_level

# This is fine enough for an outline, and a head rest's shell is thinner than two such voxels.
_WORKING_MM = 2.0
_MARGIN_MM = 8.0
_MIN_SHARE_OF_LARGEST = 0.01
# The least contact with the field's edge that counts as a cut. A grazing shoulder has less.
_MIN_CUT_MM2 = 1500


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
    return coarse, np.multiply(spacing, steps).tolist(), steps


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
    in_view = field_of_view(coarse)
    points = np.argwhere(in_view) * size[1:]
    rim = np.argwhere(in_view & ~ndimage.binary_erosion(in_view)) * size[1:]
    middle = (np.array(in_view.shape) - 1) / 2 * size[1:]
    # A scan that was cropped afterwards no longer has the cylinder's axis in its middle.
    fitted_centre = optimize.minimize(
        lambda centre: np.hypot(*(rim - centre).T).max(), rim.mean(0), method="Nelder-Mead"
    ).x
    shell = max(*size[1:], 2 * _WORKING_MM)
    for centre in (middle, fitted_centre):
        distance = np.hypot(*(points - centre).T)
        outermost = distance > distance.max() - shell
        if tissue[in_view][outermost].sum() * np.prod(size) / shell >= _MIN_CUT_MM2:
            return True
    return False
