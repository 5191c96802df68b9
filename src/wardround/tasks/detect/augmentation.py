"""Augment scans as real ones vary: in zoom, probe angle and side, gain and contrast.

The image is never turned upside down or cut into a mosaic: the probe is at the top, shadows fall
away from it, and a structure is recognised by its neighbours.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from wardround.tasks.detect.boxes import transformed
from wardround.tasks.detect.model import View

Array = NDArray[np.float64]

_MIN_VISIBLE_SHARE = 0.4


class Strength(NamedTuple):
    """The largest change of each kind: in log zoom, in degrees, and as a share of the canvas."""

    zoom: float
    turn: float
    shift: float


MILD, STRONG = Strength(0.2, 11, 0.08), Strength(0.3, 25, 0.1)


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
    def draw(
        cls, rng: np.random.Generator, strength: Strength, *, may_mirror: bool
    ) -> Augmentation:
        zoom = np.exp(rng.uniform(-strength.zoom, strength.zoom) + rng.uniform(-0.08, 0.08, 2))
        zoom[0] *= -1 if rng.random() < 0.5 and may_mirror else 1
        # Mostly small turns, since a turned box is only an estimate of the true one.
        angle = math.radians(rng.triangular(-strength.turn, 0, strength.turn))
        cos, sin = math.cos(angle), math.sin(angle)
        return cls(
            matrix=np.array([[cos, -sin], [sin, cos]]) * zoom,
            shift=rng.uniform(-strength.shift, strength.shift, 2),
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
        matrix = self.matrix * _size(view)
        whole = transformed(fractions, matrix, (0.5 + self.shift) * canvas - matrix.sum(1) / 2)
        seen = whole.clip(0, np.tile(canvas, 2))
        return seen, _areas(seen) > _MIN_VISIBLE_SHARE * _areas(whole)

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


def _areas(boxes: Array) -> Array:
    areas: Array = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    return areas


def _size(view: View) -> Array:
    return np.array([view.pixels.shape[2], view.pixels.shape[1]], float)
