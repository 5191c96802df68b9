"""Convert stored values to HU, allowing for padding and for scanners that store air as 0."""

from itertools import product
from pathlib import Path

import numpy as np
from scipy import ndimage

from wardround.core.errors import InputError
from wardround.imaging.volumes.geometry import Mask, Voxels

AIR = -1000
#: The top of the usual 12-bit scale.
DENSEST = 3071
NO_DATA = -3024

#: Noise takes air a little below -1000. Padding lies far below.
PADDING_BELOW = -1500
_SAMPLE_SIZE, _SAMPLED_SLICES = 500_000, 16
_SURELY_SOLID = -400


def to_hounsfield(voxels: Voxels, path: Path, *, may_be_raw: bool) -> tuple[Voxels, bool]:
    """Return HU with padding set to air, and whether the values were raw (HU plus about 1000)."""
    padding, step = _padding(voxels), _sample_step(voxels)
    sample = voxels.ravel()[::step][~padding.ravel()[::step]]
    # A tightly cropped scan may have little air apart from its padding.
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


def without_data(voxels: Voxels) -> Mask:
    """Mask the padding, and the constant slices that resampling leaves beyond a scan's end."""
    lacking: Mask = _padding(voxels) | (np.ptp(voxels, (1, 2), keepdims=True) == 0)
    return lacking


def _padding(voxels: Voxels) -> Mask:
    padding = voxels < PADDING_BELOW
    # In a raw scan, corners of 0 are air.
    return padding | _solid_corners(voxels) if voxels.min() < -600 else padding


def tissue_level(hu: Voxels) -> float:
    """Estimate soft tissue's value in this scan. Scatter can put it hundreds of HU below 0."""
    sample = hu.ravel()[:: _sample_step(hu)]
    return float(np.median(sample[sample > -550]))


def lifted_air(hu: Voxels) -> float | None:
    """Return what the air around the body reads, if that is far too high: -750 to -450 HU."""
    planes = hu[:: max(1, len(hu) // _SAMPLED_SLICES)]
    clear = planes < _SURELY_SOLID
    # Lungs read much the same, but have tissue on both sides.
    from_left = np.logical_and.accumulate(clear, 2)
    from_right = np.logical_and.accumulate(clear[..., ::-1], 2)[..., ::-1]
    measured = planes > AIR + 10  # outside its field of view, a scanner writes -1000 or less
    around = planes[(from_left | from_right) & measured]
    if around.size <= 0.1 * measured.sum():
        return None
    low, level, high = np.quantile(around, [0.25, 0.5, 0.75])
    # Air is even. Tissue that is as dark from shading is not.
    return float(level) if -750 < level < -450 and high - low < 120 else None


def stretch_of(voxels: Voxels) -> float:
    """Return the factor that puts air at -1000, for a scan whose whole scale is too narrow."""
    sample = voxels.ravel()[:: _sample_step(voxels)]
    sample = sample[sample >= PADDING_BELOW]
    if not sample.size or (lowest := np.quantile(sample, 0.001)) < -600:
        return 1.0
    # Air has noise. Without any, the values were cut off by a display window.
    air = lifted_air(voxels)
    return AIR / air if air is not None and air > lowest else 1.0


def without_haze(hu: Voxels) -> Voxels:
    """Lower air that scatter has lifted to -1000 HU, and leave tissue as it is."""
    if (air := lifted_air(hu)) is None:
        return hu
    share = ((air + 200 - hu) / 140).clip(0, 1)
    lowered: Voxels = np.maximum(hu - share * (air - AIR), AIR)
    return lowered


def _sample_step(voxels: Voxels) -> int:
    """Return a stride that is coprime to the slice's size, so that samples visit every column."""
    step = max(1, voxels.size // _SAMPLE_SIZE)
    while np.gcd(step, voxels.shape[1] * voxels.shape[2]) > 1:
        step += 1
    return step


def _solid_corners(voxels: Voxels) -> Mask:
    """Mask a constant fill that spreads from the corners, and would otherwise read as water.

    Resampling often fills the space outside a scan with 0, and ITK reads NaN in NIfTI as 0.
    """
    seeds = np.zeros(voxels.shape, bool)
    for rows, columns in product((slice(3), slice(-3, None)), repeat=2):
        corner = voxels[:, rows, columns]
        seeds[:, rows, columns] = (np.ptp(corner, (1, 2), keepdims=True) == 0) & (corner >= -500)
    if not seeds.any():
        return seeds
    values, counts = np.unique(voxels[seeds], return_counts=True)
    is_fill = voxels == values[counts.argmax()]
    filled: Mask = ndimage.binary_propagation(seeds & is_fill, mask=is_fill)
    return filled
