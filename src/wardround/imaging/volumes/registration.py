"""Bring a planning CT onto a cone-beam CT's grid.

They are compared by their local contrast, above all in bone. On raw values, a cone-beam scan's
shading and the bright rim of its field of view pull the result centimetres astray.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray
from scipy import ndimage
from skimage.registration import phase_cross_correlation

from wardround.imaging.volumes.body import field_of_view, is_cut_off
from wardround.imaging.volumes.geometry import Mask, Voxels, like, spacing_zyx, voxels_of
from wardround.imaging.volumes.hounsfield import AIR

_SEARCH_MM = 8.0
_FINEST_MM = 2.0
_SHADING_MM = 12.0
_BONE_MM = 20.0
_RIM_MM = 12.0
_SAMPLES = 30_000


def resample(
    ct: sitk.Image, grid: sitk.Image, transform: sitk.Transform | None = None
) -> tuple[Voxels, Mask]:
    """The CT's values on the grid, and where it has any."""
    moved = sitk.Resample(ct, grid, transform or sitk.Transform(), sitk.sitkLinear, float("nan"))
    voxels = voxels_of(moved)
    covered = ~np.isnan(voxels)
    voxels[~covered] = AIR
    return voxels, covered


def likeness(cbct: sitk.Image, mask: Mask, ct: Voxels) -> float:
    """The correlation of two scans' local contrast on one grid: near 0 for unrelated ones."""
    first, inside, second = _simplified(cbct, mask, ct, _SEARCH_MM / 2)
    return _correlation(voxels_of(first), voxels_of(second), voxels_of(inside) > 0)


def rigid_transform(cbct: sitk.Image, mask: Mask, ct: sitk.Image) -> sitk.Transform | None:
    """From the cone-beam scan's frame to the CT's. Both are upright, and may be far apart."""
    fixed, inside = _simplified(cbct, mask, None, _FINEST_MM)[:2]
    coarse = _binned(ct, _FINEST_MM)
    moving = like(_contrast(voxels_of(coarse), None, spacing_zyx(coarse)), coarse)
    middles = np.subtract(_middle(moving), _middle(fixed)).tolist()
    starts: list[list[float]] = []
    for shift in (_best_shift(fixed, inside, moving), [0.0] * 3, middles):
        if all(np.linalg.norm(np.subtract(shift, other)) > _SEARCH_MM / 2 for other in starts):
            starts.append(shift)

    def fit(transform: sitk.Transform) -> float:
        moved, covered = resample(moving, fixed, transform)
        # Over the whole mask, so that a small overlap cannot win.
        return _correlation(voxels_of(fixed), moved * covered, voxels_of(inside) > 0)

    found = (_refined(fixed, inside, moving, shift) for shift in starts)
    return max((transform for transform in found if transform is not None), key=fit, default=None)


def _refined(
    fixed: sitk.Image, inside: sitk.Image, moving: sitk.Image, shift: Sequence[float]
) -> sitk.Transform | None:
    transform = sitk.Euler3DTransform(_middle(fixed), 0, 0, 0, shift)
    body = voxels_of(inside) > 0
    if (resample(moving, fixed, transform)[1] & body).sum() <= body.sum() / 4:
        return None
    method = sitk.ImageRegistrationMethod()
    method.SetMetricAsCorrelation()
    method.SetMetricFixedMask(inside)
    method.SetMetricSamplingStrategy(method.REGULAR)
    factors = [2, 1]
    shares = [min(1, _SAMPLES * factor**3 / body.sum()) for factor in factors]
    method.SetMetricSamplingPercentagePerLevel(shares, seed=1)
    method.SetShrinkFactorsPerLevel(factors)
    method.SetSmoothingSigmasPerLevel([3, 0])
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(2.0, 0.02, 100, 0.6, 1e-10)
    method.SetOptimizerScalesFromPhysicalShift()
    method.SetInitialTransform(transform, inPlace=True)
    # With several, the order of the sums and so the result would vary from run to run.
    method.SetNumberOfWorkUnits(1)
    try:
        method.Execute(fixed, moving)
    except RuntimeError:  # too few slices, or it has wandered off the CT
        return None
    return transform


def deformable_transform(
    cbct: sitk.Image, mask: Mask, ct: sitk.Image, rigid: sitk.Transform
) -> sitk.Transform:
    """The rigid transform, after a smooth deformation that symmetric demons find."""
    on_grid = sitk.Resample(ct, cbct, rigid, useNearestNeighborExtrapolator=True)
    fixed, inside, moving = _simplified(cbct, mask, voxels_of(on_grid), _FINEST_MM)
    fixed, moving = sitk.Mask(fixed, inside), sitk.Mask(moving, inside)
    field: sitk.Image | None = None
    for millimetres in (8.0, 4.0, _FINEST_MM):
        here, there = (_binned(image, millimetres) for image in (fixed, moving))
        demons = sitk.FastSymmetricForcesDemonsRegistrationFilter()
        demons.SetNumberOfIterations(30)
        demons.SetMaximumRMSError(0)
        demons.SetStandardDeviations([2 * max(1, millimetres / s) for s in here.GetSpacing()])
        start = [sitk.Resample(field, here, useNearestNeighborExtrapolator=True)] if field else []
        field = demons.Execute(here, there, *start)
    return sitk.CompositeTransform([rigid, sitk.DisplacementFieldTransform(field)])


def _correlation(first: Voxels, second: Voxels, inside: Mask) -> float:
    if not inside.any():
        return 0.0
    here, there = (scan[inside] - scan[inside].mean() for scan in (first, second))
    return float((here * there).sum() / np.sqrt((here**2).sum() * (there**2).sum() + 1e-12))


def _binned(image: sitk.Image, millimetres: float) -> sitk.Image:
    factors = [
        max(1, min(round(millimetres / step), count // 8))
        for step, count in zip(image.GetSpacing(), image.GetSize(), strict=True)
    ]
    return sitk.BinShrink(image, factors)


def _simplified(
    cbct: sitk.Image, mask: Mask, ct: Voxels | None, millimetres: float
) -> list[sitk.Image]:
    """On a coarser grid: the scan's local contrast, where to compare it, and any CT's contrast."""
    coarse = _binned(cbct, millimetres)
    hu, spacing = voxels_of(coarse), spacing_zyx(coarse)
    inside = voxels_of(_binned(like(mask.astype(np.float32), cbct), millimetres)) > 0.5
    seen = None
    if is_cut_off(hu, spacing):
        depth = ndimage.distance_transform_edt(np.pad(field_of_view(hu), 1), spacing[1:])
        seen = np.broadcast_to(depth[1:-1, 1:-1] > _RIM_MM, hu.shape)
        inside &= seen
    volumes: list[NDArray[Any]] = [_contrast(hu, seen, spacing), inside.astype(np.uint8)]
    if ct is not None:
        volumes.append(_contrast(voxels_of(_binned(like(ct, cbct), millimetres)), seen, spacing))
    return [like(volume, coarse) for volume in volumes]


def _contrast(hu: Voxels, seen: Mask | None, spacing: Sequence[float]) -> Voxels:
    """Each voxel against its surroundings, squashed so that neither gas nor metal dominates."""
    blur = partial(ndimage.gaussian_filter, sigma=np.divide(_SHADING_MM, spacing), truncate=2.5)
    around = blur(hu)
    if seen is not None:
        around = blur(hu * seen) / np.maximum(blur(seen.astype(np.float32)), 1e-3)
    bone = ndimage.white_tophat(hu, [2 * round(_BONE_MM / 2 / step) + 1 for step in spacing])
    contrast: Voxels = np.tanh((hu - around) / 200) / 2 + np.tanh((bone / 300) ** 2)
    return contrast


def _middle(image: sitk.Image) -> tuple[float, ...]:
    index = [(count - 1) / 2 for count in image.GetSize()]
    return tuple(image.TransformContinuousIndexToPhysicalPoint(index))


def _best_shift(fixed: sitk.Image, inside: sitk.Image, moving: sitk.Image) -> list[float]:
    """Try every shift at once, since a cone-beam scan shows only a part of the CT's length."""
    grids = []
    for image, mask in ((fixed, inside), (moving, sitk.Cast(moving * 0 + 1, sitk.sitkUInt8))):
        extent = np.multiply(image.GetSize(), image.GetSpacing())
        size = np.ceil(extent / _SEARCH_MM).astype(int)
        grid = sitk.Image(size.tolist(), sitk.sitkFloat32)
        grid.SetSpacing([_SEARCH_MM] * 3)
        grid.SetOrigin(np.subtract(_middle(image), (size - 1) / 2 * _SEARCH_MM).tolist())
        smooth = sitk.DiscreteGaussian(image, (_SEARCH_MM / 2) ** 2)
        on_grid = sitk.Resample(mask, grid, interpolator=sitk.sitkNearestNeighbor)
        grids.append((sitk.Resample(smooth, grid), on_grid))
    shape = np.max([image.GetSize()[::-1] for image, _ in grids], 0)
    (here, here_mask), (there, there_mask) = (
        [np.pad(voxels_of(one), np.c_[[0] * 3, shape - one.GetSize()[::-1]]) for one in pair]
        for pair in grids
    )
    shift = phase_cross_correlation(
        there, here, reference_mask=there_mask > 0, moving_mask=here_mask > 0, overlap_ratio=0.6
    )[0]
    between = np.subtract(grids[1][0].GetOrigin(), grids[0][0].GetOrigin())
    return [float(value) for value in between + shift[::-1] * _SEARCH_MM]
