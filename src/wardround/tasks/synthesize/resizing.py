"""Change a volume's number of voxels, and keep its extent in millimetres."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from wardround.imaging.volumes.geometry import Voxels


def resized(voxels: NDArray[np.generic], shape: Sequence[int]) -> Voxels:
    """Linear, and averaged where voxels grow so that fine detail does not alias."""
    volume = torch.from_numpy(np.ascontiguousarray(voxels, np.float32))
    slices, rows, columns = shape
    steps = [_in_plane, _along_z]
    # Whichever order has the smaller volume in between.
    if slices * volume[0].numel() < len(volume) * rows * columns:
        steps.reverse()
    for step in steps:
        volume = step(volume, shape)
    return volume.numpy()


def _in_plane(volume: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    return _interpolated(volume, (shape[1], shape[2]))


def _along_z(volume: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    flat = volume.flatten(1)[None]
    return _interpolated(flat, (shape[0], flat.shape[2])).view(-1, *volume.shape[1:])


def _interpolated(planes: torch.Tensor, size: tuple[int, int]) -> torch.Tensor:
    if planes.shape[1:] == size:
        return planes
    return functional.interpolate(planes[:, None], size, mode="bilinear", antialias=True)[:, 0]
