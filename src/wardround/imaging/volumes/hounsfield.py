"""From the numbers in a file to HU: padding, and scanners that count from 0 for air."""

from pathlib import Path

import numpy as np
from scipy import ndimage

from wardround.core.errors import InputError
from wardround.imaging.volumes.geometry import Mask, Voxels

AIR = -1000
#: The top of the usual 12-bit scale.
DENSEST = 3071
NO_DATA = -3024

# Noise takes air a little below -1000. Padding lies far below.
_PADDING_BELOW = -1500
_SAMPLE_SIZE = 500_000


def to_hounsfield(voxels: Voxels, path: Path, *, may_be_raw: bool) -> tuple[Voxels, bool]:
    """HU with air for padding, and whether the values were raw ones, about 1000 above HU."""
    padding = voxels < _PADDING_BELOW
    if voxels.min() < -600:  # else corners of 0 are the air of a raw scan
        padding |= _solid_corners(voxels)
    step = _sample_step(voxels)
    sample = voxels.ravel()[::step][~padding.ravel()[::step]]
    # Padding stands in for air when a scan has little of its own.
    lowest = float(np.quantile(sample, 0.001)) if sample.size else 0
    solid = sample[sample > max(lowest, AIR) + 500]
    typical, upper = np.quantile(solid, [0.5, 0.75]) if solid.size else (lowest, lowest)
    is_raw = 550 < typical < 1600 and (-100 < lowest < 400 or lowest < -600)
    if is_raw and not may_be_raw:
        raise InputError(
            f"{path} is not in HU: its tissue lies near {typical:.0f}, and not near 0. "
            "Apply its rescale intercept, which is often -1024."
        )
    if not is_raw and not (lowest < -600 and -500 < typical < 500 and upper < 750):
        raise InputError(
            f"{path} is not in HU, or shows no body. Expected air near -1000 and tissue near 0; "
            f"found air near {lowest:.0f} and tissue near {typical:.0f} to {upper:.0f}."
        )
    hu = np.maximum(voxels + AIR, AIR) if is_raw else voxels.copy()
    hu[padding] = AIR
    return hu, bool(is_raw)


def tissue_level(hu: Voxels) -> float:
    """What soft tissue reads in this scan. Scatter can put it hundreds of HU below 0."""
    sample = hu.ravel()[:: _sample_step(hu)]
    return float(np.median(sample[sample > -550]))


def _sample_step(voxels: Voxels) -> int:
    """A step that shares no factor with a row's length, so that it visits every column."""
    step = max(1, voxels.size // _SAMPLE_SIZE)
    while np.gcd(step, voxels.shape[1] * voxels.shape[2]) > 1:
        step += 1
    return step


def _solid_corners(voxels: Voxels) -> Mask:
    """Resampling often fills what lies outside the scan with 0, which would be read as water."""
    corners = voxels[:, [0, 0, -1, -1], [0, -1, 0, -1]]
    values, counts = np.unique(corners, return_counts=True)
    fill = values[counts.argmax()]
    if fill < -500 or counts.max() < corners.size / 4:
        return np.zeros(voxels.shape, bool)
    seeds = np.zeros(voxels.shape, bool)
    seeds[:, [0, 0, -1, -1], [0, -1, 0, -1]] = corners == fill
    filled: Mask = ndimage.binary_propagation(seeds, mask=voxels == fill)
    return filled
