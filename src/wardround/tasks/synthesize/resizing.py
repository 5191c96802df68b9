"""Resize a volume to another number of voxels, keeping its extent in millimetres."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from wardround.imaging.volumes.geometry import Voxels

# Stronger detail is taken for anatomy, however much of the body has it.
_MOST_NOISE_HU = 50


def resized(voxels: NDArray[np.generic], shape: Sequence[int]) -> Voxels:
    """Interpolate linearly, with antialiasing along any axis that shrinks."""
    volume = torch.from_numpy(np.ascontiguousarray(voxels, np.float32))
    slices, rows, columns = shape
    # Take the two steps in the order that gives the smaller intermediate volume.
    if slices * volume[0].numel() < len(volume) * rows * columns:
        return _in_plane(_along_z(volume, slices), (rows, columns)).numpy()
    return _along_z(_in_plane(volume, (rows, columns)), slices).numpy()


def without_fine_noise(density: Voxels, small: Voxels) -> Voxels:
    """Keep the detail that `small`, a shrunken copy, lacks only where it stands out from noise.

    This is a local Wiener filter. Water is 1000, and the usual detail in soft tissue is the noise.
    """
    tissue = np.abs(small - 1000) < 300
    if small.size >= density.size or not tissue.any():
        return density
    detail = density - resized(small, density.shape)
    power = resized(np.square(detail), small.shape)
    noise = min(float(np.median(power[tissue])), _MOST_NOISE_HU**2)
    noise_share = np.minimum(noise / (power + 1e-6), 1)
    detail *= resized(noise_share, density.shape)
    return density - detail


def _along_z(volume: torch.Tensor, slices: int) -> torch.Tensor:
    flat = volume.flatten(1)[None]
    return _in_plane(flat, (slices, flat.shape[2])).view(-1, *volume.shape[1:])


def _in_plane(planes: torch.Tensor, size: tuple[int, int]) -> torch.Tensor:
    if planes.shape[1:] == size:
        return planes
    return functional.interpolate(planes[:, None], size, mode="bilinear", antialias=True)[:, 0]
