"""Grids in the patient's frame. Arrays are indexed z, y, x; SimpleITK counts x, y, z."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray
from pydicom import Dataset

from wardround.core.errors import InputError

Voxels = NDArray[np.float32]
Mask = NDArray[np.bool_]

MAX_VOXELS = 300_000_000
_MAX_EXTENT_MM = 3000
_SPACING_RANGE_MM = (0.05, 25)


@dataclass(frozen=True)
class Volume:
    path: Path
    #: In float32, on the grid as it is stored, unless it was `resampled`.
    image: sitk.Image
    #: The header of each stored slice, in the image's order, if it came from DICOM.
    headers: list[Dataset]
    #: What the user must be told about how it was read. Each lacks its full stop.
    notes: tuple[str, ...] = ()
    #: Whether uneven or tilted slices were put on a regular grid.
    resampled: bool = False

    def tag(self, keyword: str) -> str:
        return str(self.headers[0].get(keyword) or "").strip() if self.headers else ""


def spatial_size(path: Path, size: Sequence[int], *, layered: bool) -> tuple[int, ...]:
    """Return the first three sides. Further ones must be 1, unless they may count layers."""
    layers = np.prod(size[3:], dtype=float)
    is_plausible = layers == 1 or (
        layered and 0 < layers * np.prod(size[:3], dtype=float) <= MAX_VOXELS
    )
    if len(size) < 3 or not is_plausible:
        shape = " x ".join(map(str, size))
        raise InputError(f"{path} has the size {shape}. Expected one volume in three dimensions.")
    return tuple(map(int, size[:3]))


def check_grid(path: Path, size: Sequence[int], spacing: Sequence[float]) -> None:
    """Refuse an implausible size or spacing. Call it on the header, before decoding any voxel."""
    shape = " x ".join(map(str, size))
    if min(size) < 2:
        raise InputError(f"{path} has the size {shape}. Expected one volume in three dimensions.")
    if np.prod(size, dtype=float) > MAX_VOXELS:
        raise InputError(f"{path} has {shape} voxels, more than the limit of {MAX_VOXELS:,}.")
    low, high = _SPACING_RANGE_MM
    if not all(
        low <= step <= high and step * count <= _MAX_EXTENT_MM
        for step, count in zip(spacing, size, strict=True)
    ):
        found = " x ".join(f"{step:g}" for step in spacing)
        raise InputError(
            f"{path} has {shape} voxels of {found} mm, which is no scan of a body. Expected voxels "
            f"of {low} to {high} mm, over at most {_MAX_EXTENT_MM} mm. Correct its spacing."
        )


def upright(image: sitk.Image) -> sitk.Image:
    """Reorder the voxels so that x runs to the left, y to the back and z to the head (LPS)."""
    return sitk.DICOMOrient(image, "LPS")


def like(voxels: NDArray[Any], grid: sitk.Image) -> sitk.Image:
    image = sitk.GetImageFromArray(voxels)
    image.CopyInformation(grid)
    return image


def voxels_of(image: sitk.Image) -> Voxels:
    voxels: Voxels = sitk.GetArrayFromImage(image)
    return voxels


def spacing_zyx(image: sitk.Image) -> tuple[float, ...]:
    # Rounded, since NIfTI keeps fewer digits than the other formats and must give the same result.
    return tuple(round(step, 4) for step in image.GetSpacing()[::-1])


def as_stored(upright_voxels: NDArray[Any], stored: sitk.Image) -> sitk.Image:
    """Undo `upright`: put the voxels back on the grid of the stored image."""
    code = sitk.DICOMOrientImageFilter.GetOrientationFromDirectionCosines(stored.GetDirection())
    image = sitk.DICOMOrient(sitk.GetImageFromArray(upright_voxels), code)
    image.CopyInformation(stored)
    return image


def same_grid(first: sitk.Image, second: sitk.Image) -> bool:
    """Whether all corresponding voxels lie within a twentieth of a voxel of each other."""
    if first.GetSize() != second.GetSize():
        return False
    corners = [(0, 0, 0), *np.diag(first.GetSize()).tolist()]
    first_points, second_points = (
        np.array([image.TransformIndexToPhysicalPoint(corner) for corner in corners])
        for image in (first, second)
    )
    return bool(np.abs(first_points - second_points).max() <= min(first.GetSpacing()) / 20)


def is_crop_of(part: sitk.Image, whole: sitk.Image) -> bool:
    """Whether `part` has the grid of `whole`, or a box of it. Both must be `upright`."""
    start = np.array(whole.TransformPhysicalPointToIndex(part.GetOrigin()))
    if (start < 0).any() or (start + part.GetSize() > whole.GetSize()).any():
        return False
    return same_grid(part, sitk.RegionOfInterest(whole, part.GetSize(), start.tolist()))


def bounds(mask: Mask, margins: Sequence[int] = (0, 0, 0)) -> tuple[slice, ...]:
    """Return the bounding box of a non-empty 3D mask, widened by `margins` voxels per axis."""
    filled = (np.flatnonzero(mask.any(others)) for others in ((1, 2), (0, 2), (0, 1)))
    return tuple(
        slice(max(0, int(at[0]) - margin), int(at[-1]) + 1 + margin)
        for at, margin in zip(filled, margins, strict=True)
    )
