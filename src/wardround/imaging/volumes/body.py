"""Where the body is in an upright scan, and whether the field of view cuts it off."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage, optimize

from wardround.imaging.volumes.geometry import Mask, Voxels
from wardround.imaging.volumes.hounsfield import AIR, tissue_level

# Outlines need no finer voxels, and a head rest's shell is thinner than two of them.
_WORKING_MM = 2.0
_MARGIN_MM = 8.0
_MIN_SHARE_OF_LARGEST = 0.01
# A shoulder that only grazes the edge of the field touches it over less.
_MIN_CUT_MM2 = 1500


def body_mask(hu: Voxels, spacing: Sequence[float]) -> Mask:
    """The body with the air in it, and a margin. Limbs count; a thin couch does not."""
    steps = [1, *(max(1, int(_WORKING_MM / step)) for step in spacing[1:])]
    coarse = ndimage.uniform_filter(hu, steps)[:, :: steps[1], :: steps[2]]
    size = np.multiply(spacing, steps).tolist()
    body = _solid_body(coarse, size)
    # A lung that the field of view cuts open is no hole, but still lies between chest walls.
    between = _between(body, axis=1) | _between(body, axis=2)
    lung = ndimage.binary_opening(between & ~body & (coarse > AIR + 80), np.ones((1, 3, 3)))
    filled = np.stack([ndimage.binary_fill_holes(plane) for plane in body | lung])
    if not filled.any():
        return np.zeros(hu.shape, bool)
    near: Mask = ndimage.distance_transform_edt(~filled, sampling=size) <= _MARGIN_MM
    return near.repeat(steps[1], 1).repeat(steps[2], 2)[:, : hu.shape[1], : hu.shape[2]]


def _solid_body(hu: Voxels, spacing: Sequence[float]) -> Mask:
    solid = hu > (AIR + tissue_level(hu)) / 2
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


def is_cut_off(hu: Voxels, mask: Mask, spacing: Sequence[float]) -> bool:
    """Whether tissue reaches the side of the field of view: the array's edge, or a cylinder.

    The top and bottom do not count, since every scan ends there.
    """
    tissue = (mask & (hu > (AIR + tissue_level(hu)) / 2)).sum(0)
    edge = tissue[[0, -1]].sum() * spacing[2] + tissue[:, [0, -1]].sum() * spacing[1]
    if edge * spacing[0] >= _MIN_CUT_MM2:
        return True
    # Outside the field, a scan has one value in every slice. Inside, even air has noise.
    seen = (hu.max(0) > hu.min(0)) | (tissue > 0)
    points = np.argwhere(seen) * spacing[1:]
    rim = np.argwhere(seen & ~ndimage.binary_erosion(seen)) * spacing[1:]
    middle = (np.array(seen.shape) - 1) / 2 * spacing[1:]
    # A scan that was cropped afterwards no longer has the cylinder's axis in its middle.
    tightest = optimize.minimize(
        lambda centre: np.hypot(*(rim - centre).T).max(), rim.mean(0), method="Nelder-Mead"
    ).x
    shell = max(*spacing[1:], 2.0)
    for centre in (middle, tightest):
        distance = np.hypot(*(points - centre).T)
        outermost = distance > distance.max() - shell
        if tissue[seen][outermost].sum() * np.prod(spacing) / shell >= _MIN_CUT_MM2:
            return True
    return False
