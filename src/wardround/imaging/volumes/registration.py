"""Register a planning CT to a cone-beam CT, and resample it onto that scan's grid.

The scans are compared by their local contrast, above all in bone. On raw values, a cone-beam scan's
shading and the bright rim of its field of view put the result centimetres off.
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
    """Return the CT's values on the grid, and a mask of the voxels that the CT covers."""
    moved = sitk.Resample(ct, grid, transform or sitk.Transform(), sitk.sitkLinear, float("nan"))
    voxels = voxels_of(moved)
    covered = ~np.isnan(voxels)
    voxels[~covered] = AIR
    return voxels, covered


def likeness(cbct: sitk.Image, mask: Mask, ct: Voxels) -> float:
    """Correlate the local contrast of two scans on one grid. Unrelated scans give about 0."""
    first, inside, second = _contrast_images(cbct, mask, ct, _SEARCH_MM / 2)
    return _correlation(voxels_of(first), voxels_of(second), voxels_of(inside) > 0)


def rigid_transform(cbct: sitk.Image, mask: Mask, ct: sitk.Image) -> sitk.Transform | None:
    """Find the transform from the cone-beam frame to the CT's. Both scans must be upright."""
    fixed, inside = _contrast_images(cbct, mask, None, _FINEST_MM)[:2]
    coarse = _binned(ct, _FINEST_MM)
    moving = like(_contrast(voxels_of(coarse), None, spacing_zyx(coarse)), coarse)
    between_centres = np.subtract(_centre(moving), _centre(fixed)).tolist()
    starts: list[list[float]] = []
    for shift in (_best_shift(fixed, inside, moving), [0.0] * 3, between_centres):
        if all(np.linalg.norm(np.subtract(shift, other)) > _SEARCH_MM / 2 for other in starts):
            starts.append(shift)

    def score(transform: sitk.Transform) -> float:
        moved, covered = resample(moving, fixed, transform)
        # Correlate over the whole mask, so that a small overlap cannot win.
        return _correlation(voxels_of(fixed), moved * covered, voxels_of(inside) > 0)

    found = (_refined(fixed, inside, moving, shift) for shift in starts)
    return max((transform for transform in found if transform is not None), key=score, default=None)


def _refined(
    fixed: sitk.Image, inside: sitk.Image, moving: sitk.Image, shift: Sequence[float]
) -> sitk.Transform | None:
    transform = sitk.Euler3DTransform(_centre(fixed), 0, 0, 0, shift)
    body = voxels_of(inside) > 0
    if (resample(moving, fixed, transform)[1] & body).sum() <= body.sum() / 4:
        return None
    method = sitk.ImageRegistrationMethod()
    method.SetMetricAsCorrelation()
    method.SetMetricFixedMask(inside)
    method.SetMetricSamplingStrategy(method.REGULAR)
    factors = [2, 1]
    sampling_rates = [min(1, _SAMPLES * factor**3 / body.sum()) for factor in factors]
    method.SetMetricSamplingPercentagePerLevel(sampling_rates, seed=1)
    method.SetShrinkFactorsPerLevel(factors)
    method.SetSmoothingSigmasPerLevel([3, 0])
    method.SetInterpolator(sitk.sitkLinear)
    method.SetOptimizerAsRegularStepGradientDescent(2.0, 0.02, 100, 0.6, 1e-10)
    method.SetOptimizerScalesFromPhysicalShift()
    method.SetInitialTransform(transform, inPlace=True)
    # With several threads, the order of the sums, and so the result, would vary from run to run.
    method.SetNumberOfWorkUnits(1)
    try:
        method.Execute(fixed, moving)
    except RuntimeError:  # too few slices, or the search has left the CT
        return None
    return transform


def deformable_transform(
    cbct: sitk.Image, mask: Mask, ct: sitk.Image, rigid: sitk.Transform
) -> sitk.Transform:
    """Return a smooth deformation, found by symmetric demons, composed with `rigid`."""
    on_grid = sitk.Resample(ct, cbct, rigid, useNearestNeighborExtrapolator=True)
    fixed, inside, moving = _contrast_images(cbct, mask, voxels_of(on_grid), _FINEST_MM)
    fixed, moving = sitk.Mask(fixed, inside), sitk.Mask(moving, inside)
    field: sitk.Image | None = None
    for millimetres in (8.0, 4.0, _FINEST_MM):
        target, source = (_binned(image, millimetres) for image in (fixed, moving))
        demons = sitk.FastSymmetricForcesDemonsRegistrationFilter()
        demons.SetNumberOfIterations(30)
        demons.SetMaximumRMSError(0)
        demons.SetStandardDeviations([2 * max(1, millimetres / s) for s in target.GetSpacing()])
        start = [sitk.Resample(field, target, useNearestNeighborExtrapolator=True)] if field else []
        field = demons.Execute(target, source, *start)
    return sitk.CompositeTransform([rigid, sitk.DisplacementFieldTransform(field)])


def _correlation(first: Voxels, second: Voxels, inside: Mask) -> float:
    if not inside.any():
        return 0.0
    a, b = (scan[inside] - scan[inside].mean() for scan in (first, second))
    return float((a * b).sum() / np.sqrt((a**2).sum() * (b**2).sum() + 1e-12))


def _binned(image: sitk.Image, millimetres: float) -> sitk.Image:
    factors = [
        max(1, min(round(millimetres / step), count // 8))
        for step, count in zip(image.GetSpacing(), image.GetSize(), strict=True)
    ]
    return sitk.BinShrink(image, factors)


def _contrast_images(
    cbct: sitk.Image, mask: Mask, ct: Voxels | None, millimetres: float
) -> list[sitk.Image]:
    """Return, on a coarser grid: the scan's contrast, the mask, and the CT's contrast if given."""
    coarse = _binned(cbct, millimetres)
    hu, spacing = voxels_of(coarse), spacing_zyx(coarse)
    inside = voxels_of(_binned(like(mask.astype(np.float32), cbct), millimetres)) > 0.5
    in_view = None
    if is_cut_off(hu, spacing):
        depth = ndimage.distance_transform_edt(np.pad(field_of_view(hu), 1), spacing[1:])
        in_view = np.broadcast_to(depth[1:-1, 1:-1] > _RIM_MM, hu.shape)
        inside &= in_view
    volumes: list[NDArray[Any]] = [_contrast(hu, in_view, spacing), inside.astype(np.uint8)]
    if ct is not None:
        volumes.append(_contrast(voxels_of(_binned(like(ct, cbct), millimetres)), in_view, spacing))
    return [like(volume, coarse) for volume in volumes]


def _contrast(hu: Voxels, in_view: Mask | None, spacing: Sequence[float]) -> Voxels:
    """Compare each voxel with its surroundings, with tanh so that gas and metal don't dominate."""
    blur = partial(ndimage.gaussian_filter, sigma=np.divide(_SHADING_MM, spacing), truncate=2.5)
    background = blur(hu)
    if in_view is not None:
        background = blur(hu * in_view) / np.maximum(blur(in_view.astype(np.float32)), 1e-3)
    bone = ndimage.white_tophat(hu, [2 * round(_BONE_MM / 2 / step) + 1 for step in spacing])
    contrast: Voxels = np.tanh((hu - background) / 200) / 2 + np.tanh((bone / 300) ** 2)
    return contrast


def _centre(image: sitk.Image) -> tuple[float, ...]:
    index = [(count - 1) / 2 for count in image.GetSize()]
    return tuple(image.TransformContinuousIndexToPhysicalPoint(index))


def _best_shift(fixed: sitk.Image, inside: sitk.Image, moving: sitk.Image) -> list[float]:
    """Search all shifts by cross-correlation, since a cone-beam scan covers only part of a CT."""
    grids = []
    for image, mask in ((fixed, inside), (moving, sitk.Cast(moving * 0 + 1, sitk.sitkUInt8))):
        extent = np.multiply(image.GetSize(), image.GetSpacing())
        size = np.ceil(extent / _SEARCH_MM).astype(int)
        grid = sitk.Image(size.tolist(), sitk.sitkFloat32)
        grid.SetSpacing([_SEARCH_MM] * 3)
        grid.SetOrigin(np.subtract(_centre(image), (size - 1) / 2 * _SEARCH_MM).tolist())
        smooth = sitk.DiscreteGaussian(image, (_SEARCH_MM / 2) ** 2)
        on_grid = sitk.Resample(mask, grid, interpolator=sitk.sitkNearestNeighbor)
        grids.append((sitk.Resample(smooth, grid), on_grid))
    shape = np.max([image.GetSize()[::-1] for image, _ in grids], 0)
    (cbct, cbct_mask), (ct, ct_mask) = (
        [np.pad(voxels_of(part), np.c_[[0] * 3, shape - part.GetSize()[::-1]]) for part in pair]
        for pair in grids
    )
    shift = phase_cross_correlation(
        ct, cbct, reference_mask=ct_mask > 0, moving_mask=cbct_mask > 0, overlap_ratio=0.6
    )[0]
    origin_offset = np.subtract(grids[1][0].GetOrigin(), grids[0][0].GetOrigin())
    return [float(value) for value in origin_offset + shift[::-1] * _SEARCH_MM]
