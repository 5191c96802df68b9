"""Augment scans as real ones vary: in zoom, probe angle and side, gain and contrast.

The image is never turned upside down or cut into a mosaic: the probe is at the top, shadows fall
away from it, and a structure is recognised by its neighbours.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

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

    def tones(self) -> Array:
        """Return what each 8-bit grey value becomes, from 0 to 1."""
        return ((np.arange(256) / 255) ** self.gamma * self.gain + self.black_level).clip(0, 1)

    def boxes(self, fractions: Array, view: View, canvas: Array) -> tuple[Array, NDArray[np.bool_]]:
        """Return the boxes in the canvas's pixels, and which of them are still visible enough."""
        matrix = self.matrix * view.size
        whole = transformed(fractions, matrix, (0.5 + self.shift) * canvas - matrix.sum(1) / 2)
        seen = whole.clip(0, np.tile(canvas, 2))
        return seen, _areas(seen) > _MIN_VISIBLE_SHARE * _areas(whole)

    def sources(self, view: View, canvas: Array, stride: int) -> tuple[Array, Array]:
        """Return a term for each of the canvas's columns of cells, and one for each row.

        Their sum is the x and y in the image, from -1 to 1, that a cell is taken from.
        """
        inverse = np.linalg.inv(self.matrix) * canvas / view.size[:, None]
        x, y = ((np.arange(count) + 0.5) * 2 / count - 1 for count in canvas // stride)
        start = -inverse @ (2 * self.shift)
        return inverse[:, :1] * x, inverse[:, 1:] * y + start[:, None]


def common_canvas(views: Sequence[View], multiple: int) -> Array:
    """Return the batch's mean width and height, rounded to whole cells."""
    canvas: Array = np.round(np.mean([view.size for view in views], 0) / multiple) * multiple
    return canvas


def _areas(boxes: Array) -> Array:
    areas: Array = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    return areas
