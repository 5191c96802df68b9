"""Put slices on a regular grid with right angles. Only uneven or tilted ones are resampled."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray
from scipy import ndimage

from wardround.core.errors import InputError
from wardround.imaging.volumes.geometry import Voxels, check_grid
from wardround.imaging.volumes.hounsfield import NO_DATA, PADDING_BELOW

#: How far a slice may lie from a regular grid, as a fraction of a voxel.
ROUNDING = 0.25
_SLIGHT_DEGREES = 0.25
_MAX_TILT_DEGREES = 50


@dataclass(frozen=True)
class Stack:
    """Parallel slices along a line, in the patient's frame (LPS) and in millimetres."""

    #: Columns, rows and slices.
    size: tuple[int, ...]
    #: The centre of the first voxel.
    origin: NDArray[np.float64]
    #: Three unit vectors as rows: along a row, down a column, and from slice to slice.
    axes: NDArray[np.float64]
    #: A pixel's width and height, and the least regular distance between slices.
    spacing: tuple[float, ...]
    #: Each slice's distance from the first, along the third axis.
    depths: NDArray[np.float64]

    @property
    def is_even(self) -> bool:
        return bool(np.allclose(np.diff(self.depths), self.spacing[2]))

    @property
    def tilt_degrees(self) -> float:
        """By how much the axes miss a right angle, or 0 if that is slight."""
        cosine = np.abs(self.axes @ self.axes.T - np.eye(3)).max()
        return float(np.degrees(np.arcsin(min(cosine, 1)))) if cosine > 5e-3 else 0.0

    @property
    def notes(self) -> tuple[str, ...]:
        """Say why the slices are resampled. There is no note if they are not."""
        gaps, notes = np.diff(self.depths), []
        if not self.is_even:
            notes.append(f"Slices {gaps.min():.3g} to {gaps.max():.3g} mm apart were resampled")
        if self.tilt_degrees:
            tilt = f"{self.tilt_degrees:.1f} degrees"
            notes.append(
                f"Slices with a gantry tilt or shear of {tilt} were resampled. "
                "What they miss is air"
            )
        return tuple(notes)

    def check(self, path: Path) -> None:
        """Refuse an implausible stack, also as it will be resampled. Call it before decoding."""
        check_grid(path, self.size, self.spacing)
        if self.tilt_degrees > _MAX_TILT_DEGREES:
            raise InputError(
                f"{path} has axes that miss right angles by {self.tilt_degrees:.0f} degrees, "
                "which is more than a gantry tilts. Correct its orientation."
            )
        if self.notes:
            grid = _regular(self)
            check_grid(path, grid.size, grid.spacing)


def even_stack(
    size: tuple[int, ...],
    origin: NDArray[np.float64],
    axes: NDArray[np.float64],
    spacing: tuple[float, ...],
) -> Stack:
    return Stack(size, origin, axes, spacing, np.arange(size[2], dtype=np.float64) * spacing[2])


def is_slight(sideways_mm: float, length_mm: float, pixel_mm: float) -> bool:
    """Whether slices that drift so far sideways over such a length count as straight."""
    degrees = np.degrees(np.arctan2(sideways_mm, length_mm))
    return bool(sideways_mm <= ROUNDING * pixel_mm or degrees <= _SLIGHT_DEGREES)


def image_on_grid(voxels: Voxels, stack: Stack, *, labels: bool = False) -> sitk.Image:
    """Return the image. Where resampling leaves no data, it has padding, or 0 for `labels`."""
    grid = _regular(stack) if stack.notes else stack
    image = sitk.GetImageFromArray(
        _resampled(voxels, stack, grid, labels) if stack.notes else voxels
    )
    image.SetOrigin(grid.origin.tolist())
    image.SetSpacing(grid.spacing)
    image.SetDirection(grid.axes.T.ravel().tolist())
    return image


def _regular(stack: Stack) -> Stack:
    """Return an even grid with right angles, which holds all slices."""
    axes = stack.axes
    if stack.tilt_degrees:
        # Keep the slices' plane or the line along which they lie, whichever is less oblique.
        choices = _orthonormal(axes, (0, 1, 2)), _orthonormal(axes, (2, 0, 1))
        axes = max(choices, key=lambda choice: np.abs(choice).max(1).sum())
    ends = [*((np.array(stack.size[:2]) - 1) * stack.spacing[:2]), stack.depths[-1]]
    corners = np.array([*product((0, 1), repeat=3)]) * ends @ stack.axes @ np.linalg.inv(axes)
    first, last = (np.round(end / stack.spacing) for end in (corners.min(0), corners.max(0)))
    size = tuple(int(count) for count in last - first + 1)
    return even_stack(size, stack.origin + first * stack.spacing @ axes, axes, stack.spacing)


def _orthonormal(axes: NDArray[np.float64], order: tuple[int, ...]) -> NDArray[np.float64]:
    """Square the axes, by turning each as little as those before it in `order` allow."""
    columns, triangle = np.linalg.qr(axes[list(order)].T)
    squared: NDArray[np.float64] = (columns * np.sign(triangle.diagonal())).T[np.argsort(order)]
    return squared


def _resampled(voxels: Voxels, stack: Stack, grid: Stack, labels: bool) -> Voxels:
    # Padding is no measurement, so NaN keeps it from being blended into its neighbours.
    measured = voxels if labels else np.where(voxels < PADDING_BELOW, np.float32("nan"), voxels)
    to_stack = np.linalg.inv(stack.axes)
    steps = grid.axes * np.array(grid.spacing)[:, np.newaxis] @ to_stack
    rows, columns = np.indices(grid.size[1::-1])[..., np.newaxis]
    first_plane = (grid.origin - stack.origin) @ to_stack + columns * steps[0] + rows * steps[1]
    # The first and last slices reach half a gap outwards.
    depths = np.pad(stack.depths, 1, "reflect", reflect_type="odd")
    limits = np.array(voxels.shape)[:, np.newaxis, np.newaxis] - 0.5
    result = np.empty(grid.size[::-1], np.float32)
    for number, plane in enumerate(result):
        x, y, depth = np.moveaxis(first_plane + number * steps[2], -1, 0)
        z = np.interp(depth, depths, np.arange(len(depths)) - 1)
        at = np.stack([z, y / stack.spacing[1], x / stack.spacing[0]])
        ndimage.map_coordinates(measured, at, plane, order=0 if labels else 1, mode="nearest")
        lost = np.isnan(plane)
        plane[lost] = ndimage.map_coordinates(voxels, at[:, lost], order=0, mode="nearest")
        plane[((at < -0.501) | (at > limits + 0.001)).any(0)] = 0 if labels else NO_DATA
    return result
