"""Augment scans as real ones vary: in zoom, probe angle and side, gain and contrast.

The image is never turned upside down or cut into a mosaic: the probe is at the top, shadows fall
away from it, and a structure is recognised by its neighbours.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from wardround.tasks.detect.model import View

Array = NDArray[np.float64]

_MIN_VISIBLE_SHARE = 0.4


@dataclass(frozen=True)
class Augmentation:
    """One image's random changes. `matrix` maps pixels about the centres of image and canvas."""

    matrix: Array
    #: The translation, as a share of the canvas.
    shift: Array
    gamma: float = 1.0
    gain: float = 1.0
    black_level: float = 0.0

    @classmethod
    def draw(cls, rng: np.random.Generator, *, may_mirror: bool) -> Augmentation:
        zoom = np.exp(rng.uniform(-0.2, 0.2) + rng.uniform(-0.08, 0.08, 2))
        zoom[0] *= -1 if rng.random() < 0.5 and may_mirror else 1
        angle = math.radians(rng.uniform(-8, 8))
        cos, sin = math.cos(angle), math.sin(angle)
        return cls(
            matrix=np.array([[cos, -sin], [sin, cos]]) * zoom,
            shift=rng.uniform(-0.08, 0.08, 2),
            gamma=math.exp(rng.uniform(-0.35, 0.35)),
            gain=math.exp(rng.uniform(-0.3, 0.3)),
            black_level=rng.uniform(-0.04, 0.06),
        )

    def pixels(self, view: View, canvas: Array, device: torch.device) -> Tensor:
        toned = (view.pixels.to(device)[None] / 255) ** self.gamma * self.gain + self.black_level
        grid = self._source_grid(view, canvas, 1, device)
        return F.grid_sample(toned.clamp(0, 1), grid, align_corners=False)

    def features(self, view: View, canvas: Array, stride: int, device: torch.device) -> Tensor:
        """Warp the cached features like the image, which saves encoding the warped image."""
        assert view.features is not None
        source = view.features[None]
        grid = self._source_grid(view, canvas, stride, device)
        moved = F.grid_sample(source.to(grid), grid, padding_mode="border", align_corners=False)
        return moved * (grid.abs().amax(-1) <= 1)

    def boxes(self, fractions: Array, view: View, canvas: Array) -> tuple[Array, NDArray[np.bool_]]:
        """Return the boxes in the canvas's pixels, and which of them are still visible enough."""
        size = _size(view)
        centre = ((fractions[:, :2] + fractions[:, 2:]) / 2 - 0.5) * size @ self.matrix.T
        centre += (0.5 + self.shift) * canvas
        # Bound the rotated ellipse inside the box. Rotated corners would make an organ too large.
        extent = np.sqrt(((fractions[:, 2:] - fractions[:, :2]) * size) ** 2 @ (self.matrix**2).T)
        low, high = (centre - extent / 2).clip(0, canvas), (centre + extent / 2).clip(0, canvas)
        return np.hstack([low, high]), (high - low).prod(1) > _MIN_VISIBLE_SHARE * extent.prod(1)

    def _source_grid(self, view: View, canvas: Array, stride: int, device: torch.device) -> Tensor:
        inverse = np.linalg.inv(self.matrix) * canvas / _size(view)[:, None]
        terms = np.vstack([inverse.T, -inverse @ (2 * self.shift)])[..., None, None]
        across, down, start = torch.tensor(terms, dtype=torch.float32, device=device)
        columns, rows = (int(side) // stride for side in canvas)
        x, y = (torch.linspace(1 / n - 1, 1 - 1 / n, n, device=device) for n in (columns, rows))
        # This equals F.affine_grid, which is slow on a CPU and loses precision under autocast.
        grid: Tensor = across * x + (down * y[:, None] + start)
        return grid.permute(1, 2, 0)[None]


def common_canvas(views: Sequence[View], multiple: int) -> Array:
    """Return the batch's mean width and height, rounded to whole cells."""
    canvas: Array = np.round(np.mean([_size(view) for view in views], 0) / multiple) * multiple
    return canvas


def _size(view: View) -> Array:
    return np.array([view.pixels.shape[2], view.pixels.shape[1]], float)
