"""A window is the part of an image that a network sees, resampled to a square."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from wardround.tasks.measure.geometry.measurements import bounds

Grid = NDArray[np.float32]
#: Left, top, right and bottom, in pixels.
Bounds = tuple[float, float, float, float]

# A window around a structure is this much larger, and at most this much longer than it is wide.
_MARGIN, _MOST_STRETCH = 1.3, 2.0
# A tiny structure is told from its surroundings, so a window has at least this share of the image.
_LEAST_SHARE = 0.15


def aspect_of(spacing: tuple[float, float] | None) -> float:
    """A pixel's height over its width. Windows undo it, so that a circle is seen as one."""
    return spacing[1] / spacing[0] if spacing else 1.0


@dataclass(frozen=True)
class Window:
    #: x and y in pixels of the image, whose first pixel spans 0 to 1.
    centre: NDArray[np.float64]
    #: Its two columns are the window's top edge and left edge, as vectors in the image.
    edges: NDArray[np.float64]

    @staticmethod
    def whole(size: tuple[int, int], aspect: float) -> "Window":
        """A square that holds the whole image."""
        side = max(size[0], size[1] * aspect)
        return Window(np.array(size) / 2, np.diag([side, side / aspect]))

    @staticmethod
    def around(box: Bounds, size: tuple[int, int], aspect: float) -> "Window":
        left, top, right, bottom = box
        sides = np.array([right - left, (bottom - top) * aspect]) * _MARGIN
        least = max(sides.max() / _MOST_STRETCH, _LEAST_SHARE * max(size[0], size[1] * aspect))
        centre = np.array([left + right, top + bottom]) / 2
        return Window(centre, np.diag(np.maximum(sides, least) / [1, aspect]))

    def mirrored(self) -> "Window":
        return Window(self.centre, self.edges * [-1, 1])

    def span(self, cells: NDArray[np.bool_]) -> Bounds:
        """The bounds in the image of these cells of the window, which must not be turned."""
        rows, columns = bounds(cells)
        corners = np.array([[columns.start, rows.start], [columns.stop, rows.stop]]) / len(cells)
        (left, top), (right, bottom) = np.sort(self.centre + (corners - 0.5) @ self.edges.T, 0)
        return left, top, right, bottom

    def inside(self, size: tuple[int, int], side: int) -> NDArray[np.bool_]:
        """Which of the window's cells lie on an image of this size."""
        steps = (np.arange(side) + 0.5) / side - 0.5
        x, y = (
            middle + across * steps + down * steps[:, None]
            for middle, (across, down) in zip(self.centre, self.edges, strict=True)
        )
        return np.asarray((x >= 0) & (x <= size[0]) & (y >= 0) & (y <= size[1]))

    def sample(self, image: Image.Image, side: int) -> Grid:
        """Return side x side values from 0 to 1. What lies outside of the image is black."""
        steps = self.edges / side
        # Average first where the window skips pixels, or speckle would turn into false patterns.
        factor = max(1, math.floor(np.linalg.norm(steps, axis=0).min() + 0.3))
        source = image.reduce(factor) if factor > 1 else image
        matrix = np.c_[steps, self.centre - self.edges.sum(1) / 2] / factor
        return _warped(source, (side, side), matrix, 0).astype(np.float32) / np.float32(255)

    def project(self, logits: Grid, box: tuple[int, int, int, int], step: int = 1) -> Grid:
        """Resample the window's logits onto these pixels of the image. NaN is out of its reach.

        With a `step`, only the middle one of every so many rows and columns is given.
        """
        corner, end = np.reshape(box, (2, 2))
        width, height = (len(range(step // 2, side, step)) for side in end - corner)
        origin = corner + step // 2 + 0.5 - step / 2
        to_cells = np.linalg.inv(self.edges / len(logits))
        matrix = np.c_[to_cells * step, to_cells @ (origin - self.centre) + len(logits) / 2]
        return _warped(Image.fromarray(logits), (width, height), matrix, np.nan)


def _warped(
    image: Image.Image, size: tuple[int, int], matrix: NDArray[np.float64], outside: float
) -> Grid:
    affine, bilinear = Image.Transform.AFFINE, Image.Resampling.BILINEAR
    return np.asarray(
        image.transform(size, affine, matrix.ravel().tolist(), bilinear, fillcolor=outside)
    )
