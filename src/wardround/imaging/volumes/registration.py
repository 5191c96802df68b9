"""Bring a planning CT onto a cone-beam CT's grid.

Both are compared by their local contrast. On raw values, a cone-beam scan's shading pulls the
result many millimetres astray.
"""

from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from skimage.registration import phase_cross_correlation

from wardround.imaging.volumes.geometry import Mask, Voxels, like, spacing_zyx, voxels_of
from wardround.imaging.volumes.hounsfield import AIR

_SEARCH_MM = 8.0
_FINEST_MM = 2.0
_SHADING_MM = 12.0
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


def likeness(cbct: Voxels, ct: Voxels, mask: Mask, spacing: Sequence[float]) -> float:
    """The correlation of two scans' local contrast on one grid: near 0 for unrelated ones."""
    steps = tuple(slice(None, None, max(1, int(_SEARCH_MM / 2 / step))) for step in spacing)
    coarse = [step * taken.step for step, taken in zip(spacing, steps, strict=True)]
    inside = mask[steps]
    if inside.sum() < 2:
        return 0.0
    first, second = (_contrast(scan[steps], inside, coarse)[inside] for scan in (cbct, ct))
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) + 1e-6))


def rigid_transform(cbct: sitk.Image, mask: Mask, ct: sitk.Image) -> sitk.Transform:
    """From the cone-beam scan's frame to the CT's. Both are upright, and may be far apart."""
    fixed, inside = _simplified(cbct, mask)
    moving, _ = _simplified(ct, None)
    transform = sitk.Euler3DTransform()
    transform.SetCenter(_middle(fixed))
    transform.SetTranslation(_best_shift(fixed, inside, moving))
    method = sitk.ImageRegistrationMethod()
    method.SetMetricAsCorrelation()
    method.SetMetricFixedMask(inside)
    method.SetMetricSamplingStrategy(method.REGULAR)
    factors = [4, 2, 1]
    body = sitk.GetArrayViewFromImage(inside).sum()
    method.SetMetricSamplingPercentagePerLevel(
        [min(1, _SAMPLES * factor**3 / body) for factor in factors], seed=1
    )
    method.SetShrinkFactorsPerLevel(factors)
    method.SetSmoothingSigmasPerLevel([4, 2, 0])
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(2.0, 0.01, 150, 0.6, 1e-10)
    method.SetOptimizerScalesFromPhysicalShift()
    method.SetInitialTransform(transform, inPlace=True)
    # With several, the order of the sums and so the result would vary from run to run.
    method.SetNumberOfWorkUnits(1)
    method.Execute(fixed, moving)
    return transform


def deformable_transform(
    cbct: sitk.Image, mask: Mask, ct: sitk.Image, rigid: sitk.Transform
) -> sitk.Transform:
    """The rigid transform, after a smooth deformation that symmetric demons find."""
    fixed, _ = _simplified(cbct, mask)
    moving, _ = _simplified(like(resample(ct, cbct, rigid)[0], cbct), mask)
    field: sitk.Image | None = None
    for millimetres in (8.0, 4.0, _FINEST_MM):
        here, there = (_binned(image, millimetres) for image in (fixed, moving))
        demons = sitk.FastSymmetricForcesDemonsRegistrationFilter()
        demons.SetNumberOfIterations(40)
        demons.SetMaximumRMSError(0)
        demons.SetStandardDeviations([1.5 * max(1, millimetres / s) for s in here.GetSpacing()])
        start = [sitk.Resample(field, here, useNearestNeighborExtrapolator=True)] if field else []
        field = demons.Execute(here, there, *start)
    return sitk.CompositeTransform([rigid, sitk.DisplacementFieldTransform(field)])


def _binned(image: sitk.Image, millimetres: float) -> sitk.Image:
    factors = [
        max(1, min(round(millimetres / step), count // 8))
        for step, count in zip(image.GetSpacing(), image.GetSize(), strict=True)
    ]
    return sitk.BinShrink(image, factors)


def _simplified(image: sitk.Image, mask: Mask | None) -> tuple[sitk.Image, sitk.Image]:
    """Local contrast on a coarser grid, and the mask there."""
    coarse = _binned(image, _FINEST_MM)
    inside = np.ones(coarse.GetSize()[::-1], bool)
    if mask is not None:
        inside = voxels_of(_binned(like(mask.astype(np.float32), image), _FINEST_MM)) > 0.99
    contrast = _contrast(voxels_of(coarse), inside, spacing_zyx(coarse))
    return like(contrast, coarse), like(inside.astype(np.uint8), coarse)


def _contrast(hu: Voxels, inside: Mask, spacing: Sequence[float]) -> Voxels:
    """Each voxel against its surroundings in the mask, squashed so that metal cannot dominate."""
    sigma = [_SHADING_MM / step for step in spacing]
    weight = ndimage.gaussian_filter(inside.astype(np.float32), sigma, truncate=2.5)
    around = ndimage.gaussian_filter(hu * inside, sigma, truncate=2.5) / np.maximum(weight, 1e-3)
    contrast: Voxels = np.tanh((hu - around) / 200) * inside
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
