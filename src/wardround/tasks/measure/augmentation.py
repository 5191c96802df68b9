"""Random windows of a training image, with the masks that a network should draw in them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from wardround.tasks.measure.geometry.windows import Window
from wardround.tasks.measure.views import View

# The spread of the turn in radians, and of the shear.
_TURN, _SHEAR = 0.2, 0.05
# The spreads of the shift, the zoom and each side's stretch, as shares of the window.
_WHOLE_JITTER, _CLOSE_JITTER = (0.07, 0.15, 0.06), (0.04, 0.06, 0.06)
# So many close-ups are of a random place, which teaches the network to take back a wrong find.
_ELSEWHERE = 0.06
_GAMMA, _SHADING, _NOISE = 0.25, 0.2, 0.015


class Batch(NamedTuple):
    #: Images x 1 x side x side.
    pixels: Tensor
    #: Images x classes x half the side x half the side, from 0 to 1.
    masks: Tensor
    #: 1 where the masks are known: on the image, and for a class that its site labels.
    known: Tensor


def training_batch(
    views: Sequence[View],
    labelled: Sequence[Sequence[bool]],
    side: int,
    rng: np.random.Generator,
    may_mirror: bool,
) -> Batch:
    """Take a close-up of each image, and the whole of every second one: finding is the easier."""
    windows = [(n, _close_up(view, rng, may_mirror)) for n, view in enumerate(views)]
    windows += [(n, _whole(views[n], rng, may_mirror)) for n in range(0, len(views), 2)]
    cells, pixels = side // 2, []
    masks, known = np.zeros((2, len(windows), len(labelled[0]), cells, cells), np.float32)
    for row, (n, window) in enumerate(windows):
        pixels.append(window.sample(views[n].pixels, side))
        known[row, np.array(labelled[n])] = window.inside(views[n].pixels.size, cells)
        for number, mask in views[n].masks.items():
            masks[row, number] = window.sample(mask, cells)
    return Batch(*map(torch.from_numpy, (np.stack(pixels)[:, None], masks, known)))


def in_other_greys(pixels: Tensor) -> Tensor:
    """Vary the contrast, the shading and the noise, as between scanners."""
    count, _, side, _ = pixels.shape

    def normal(spread: float, *shape: int) -> Tensor:
        return spread * torch.randn(shape, device=pixels.device)

    gamma = normal(_GAMMA, count, 1, 1, 1).exp()
    shading = F.interpolate(normal(_SHADING, count, 1, 4, 4).exp(), side, mode="bilinear")
    # This is pixels**gamma, in a quarter of the time.
    toned = (pixels.clamp(min=1e-9).log() * gamma).exp()
    return toned * shading + normal(_NOISE, count, 1, 1, 1) * normal(1, side, side)


def _whole(view: View, rng: np.random.Generator, may_mirror: bool) -> Window:
    window = Window.whole(view.pixels.size, view.aspect)
    return _jittered(window, view.aspect, _WHOLE_JITTER, rng, may_mirror)


def _close_up(view: View, rng: np.random.Generator, may_mirror: bool) -> Window:
    size = view.pixels.size
    if len(view.pieces) and rng.random() > _ELSEWHERE:
        left, top, right, bottom = view.pieces[rng.integers(len(view.pieces)), 1:]
    else:
        centre, half = rng.uniform(0.15, 0.85, 2) * size, rng.uniform(0.03, 0.2, 2) * size
        (left, top), (right, bottom) = centre - half, centre + half
    window = Window.around((left, top, right, bottom), size, view.aspect)
    return _jittered(window, view.aspect, _CLOSE_JITTER, rng, may_mirror)


def _jittered(
    window: Window,
    aspect: float,
    spreads: tuple[float, float, float],
    rng: np.random.Generator,
    may_mirror: bool,
) -> Window:
    shift, zoom, stretch = spreads
    angle, shear = rng.normal(0, _TURN), rng.normal(0, _SHEAR)
    cos, sin = math.cos(angle), math.sin(angle)
    # Turn in millimetres, so that pixels that are not square add no shear.
    turn = np.array([[cos, (shear - sin) * aspect], [sin / aspect, cos]])
    edges = turn @ window.edges * np.exp(rng.normal(0, zoom) + rng.normal(0, stretch, 2))
    moved = Window(window.centre + window.edges @ rng.normal(0, shift, 2), edges)
    return moved.mirrored() if may_mirror and rng.random() < 0.5 else moved
