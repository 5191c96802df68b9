"""Complete a synthetic CT beyond the cone-beam scan's field of view, from the planning CT."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from wardround.core.errors import InputError
from wardround.imaging.volumes.body import body_mask, is_cut_off
from wardround.imaging.volumes.contours import index_to_patient, mapped, matrix_of
from wardround.imaging.volumes.geometry import MAX_VOXELS, Mask, like, spacing_zyx, voxels_of
from wardround.imaging.volumes.hounsfield import AIR, DENSEST

#: How far the scan is lengthened at each end. A planning CT may show the whole body.
_MOST_ADDED_MM = 100
# Less than this comes from rounding at the edge of the two grids.
_LEAST_TISSUE_CM3 = 5
_TISSUE_ABOVE = -500


@dataclass(frozen=True)
class Completed:
    #: The synthetic CT's grid, with rows, columns and slices added to hold the body.
    image: sitk.Image
    #: The voxels that are the planning CT's.
    from_ct: Mask
    tissue_cm3: float
    #: Whether the CT's own field of view cuts off the body, or it is shorter than the scan.
    still_cut_off: bool


def complete(
    synthetic: sitk.Image, measured: Mask, ct: sitk.Image, rigid: sitk.Transform | None
) -> Completed | None:
    """Fill in the CT's body wherever the scan is not `measured`. Return None if nothing lacks.

    `ct` is upright and in HU, and `rigid` maps the scan's frame to the CT's.
    """
    body = body_mask(voxels_of(ct), spacing_zyx(ct))
    before, after = _padding(synthetic, body, ct, rigid)
    if np.prod(np.add(before, after) + synthetic.GetSize(), dtype=float) > MAX_VOXELS:
        raise InputError(f"With the whole body, it would have more than {MAX_VOXELS:,} voxels.")
    grid = sitk.ConstantPad(synthetic, before, after, AIR)
    transform = rigid or sitk.Transform()
    moved = sitk.Resample(like(body.view(np.uint8), ct), grid, transform, sitk.sitkNearestNeighbor)
    own = np.pad(measured, list(zip(before[::-1], after[::-1], strict=True)))
    in_body = sitk.GetArrayViewFromImage(moved) > 0
    from_ct = in_body & ~own
    moved = sitk.Resample(ct, grid, transform, sitk.sitkLinear, AIR)
    values = sitk.GetArrayViewFromImage(moved)[from_ct].clip(AIR, DENSEST).round()
    tissue_cm3 = float((values > _TISSUE_ABOVE).sum() * np.prod(grid.GetSpacing()) / 1000)
    if tissue_cm3 < _LEAST_TISSUE_CM3:
        return None
    voxels = voxels_of(grid)
    voxels[from_ct] = values
    # Slices where the scan shows tissue but the CT has no body can have gained nothing.
    lacks_slices = ((voxels > _TISSUE_ABOVE).any((1, 2)) & ~in_body.any((1, 2))).any()
    too_short = bool(lacks_slices and not measured.all())
    cut_off = too_short or is_cut_off(voxels_of(ct), spacing_zyx(ct))
    return Completed(like(voxels, grid), from_ct, tissue_cm3, cut_off)


def _padding(
    grid: sitk.Image, body: Mask, ct: sitk.Image, rigid: sitk.Transform | None
) -> tuple[list[int], list[int]]:
    """Return how many voxels to add before and after each of x, y and z, to hold the body."""
    to_index = np.linalg.inv(matrix_of(rigid) @ index_to_patient(grid)) @ index_to_patient(ct)
    # The mask has a margin around the body, so a point every few millimetres is enough.
    steps = np.maximum(np.floor_divide(4, spacing_zyx(ct)).astype(int), 1)
    steps[0] = 1
    points = np.argwhere(body[:, :: steps[1], :: steps[2]]) * steps
    indices, last = mapped(points[:, ::-1], to_index).round(), np.subtract(grid.GetSize(), 1)
    along = int(np.abs(grid.GetDirection()[6:]).argmax())
    reach = _MOST_ADDED_MM // grid.GetSpacing()[along]
    beyond = np.maximum(-indices[:, along], indices[:, along] - last[along])
    near = indices[beyond <= reach + ct.GetSpacing()[2] / grid.GetSpacing()[along]]
    before, after = (-near).max(0, initial=0), (near - last).max(0, initial=0)
    before[along], after[along] = min(before[along], reach), min(after[along], reach)
    return before.astype(int).tolist(), after.astype(int).tolist()
