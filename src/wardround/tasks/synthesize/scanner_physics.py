"""Simulate what a cone-beam scanner gets wrong in one slice, by way of its projections.

The slice is projected, the projections are spoilt as a scanner spoils them, and only their error
is reconstructed. That error is smooth, so a coarse grid and parallel rays are enough.
Lengths are in radii of the field of view, whose centre is the origin.
"""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

_VIEWS, _BINS, _SAMPLES_ON_A_RAY = 32, 40, 40
#: Rays are followed to this many radii, since the body beyond the field of view matters too.
REACH = 2
_WATER_PER_MM = 0.02


def reconstruction_error(
    body: Tensor, movement: Tensor, radius_mm: float, rng: np.random.Generator
) -> Tensor:
    """Return a random scanner's error in density, on a square around its field of view.

    `body` is the density on a square that is `REACH` times as wide, and `movement` is by how much
    that changes during the scan.
    """
    attenuation = _WATER_PER_MM * radius_mm
    true, moved = project(torch.stack([body, movement])) * attenuation
    seen = slice((REACH - 1) * _BINS // 2, (REACH + 1) * _BINS // 2)
    breathing = torch.sin(torch.linspace(0, rng.uniform(3, 40), _VIEWS) + rng.uniform(0, 7))
    measured = _measured((true + breathing[:, None] * moved)[:, seen].relu(), rng)
    # A scanner is calibrated, so on the whole its values are right.
    measured *= true[:, seen].sum() / measured.sum().clamp(min=1e-3)
    guessed = extrapolated(measured, math.exp(rng.uniform(-2.5, 0)))
    return reconstruct(guessed - true) / attenuation


def _measured(true: Tensor, rng: np.random.Generator) -> Tensor:
    """Spoil line integrals of attenuation, given as (view, detector bin)."""
    across, angles = _centres(_BINS), _angles()[:, None]
    hardened = true / (1 + rng.uniform(0, 0.02) * true)
    # A bow-tie filter dims the sides of the beam, so that scatter counts for more there.
    beam = torch.exp(-rng.uniform(0, 2) * across**2)
    primary = beam * torch.exp(-hardened)
    spread = torch.exp(-(((across[:, None] - across) / rng.uniform(0.5, 2)) ** 2))
    scatter = (primary * hardened) @ spread / spread.sum(0) * 0.15 * rng.random() ** 2
    # The scanner subtracts its own estimate of the scatter, which is never quite right.
    correction = (primary / (primary + scatter)) ** rng.uniform(0, 1.1)
    measured = -torch.log((primary + scatter) * correction / beam + 1e-9)
    # Where little of the body is in the beam, the detector saturates and the skin fades.
    measured -= (
        0.8 * rng.random() ** 3 * across**2 * torch.exp(-hardened / 3) * hardened.clamp(max=1)
    )
    # The gantry sags, so the filter is not where it was at calibration. This leaves a crescent.
    measured += rng.normal(0, 0.1) * torch.cos(angles + rng.uniform(0, 7)) * across**3
    # A bin with a wrong gain leaves a ring, and rays with few photons leave streaks.
    gains = normal_noise(rng, _BINS) * torch.from_numpy(rng.random(_BINS) < 0.2)
    measured += rng.uniform(0, 0.004) * (gains + gains.flip(0))
    noise = normal_noise(rng, *true.shape) * (measured / 2).exp().clamp(max=20)
    return measured + rng.uniform(0, 0.004) * noise


def normal_noise(rng: np.random.Generator, *shape: int) -> Tensor:
    """Draw from `rng`, since threads that load batches cannot share PyTorch's generator."""
    return torch.from_numpy(rng.standard_normal(shape, np.float32))


def extrapolated(measured: Tensor, length: float) -> Tensor:
    """Continue projections beyond the detector, fading out over `length`, as scanners do.

    A guess that is too short leaves a bright rim, and one that is too long a dark one.
    """
    beyond = (torch.arange((REACH - 1) * _BINS // 2) + 0.5) * 2 / _BINS
    fade = torch.cos((beyond / length).clamp(max=1) * math.pi / 2)
    return torch.cat([measured[:, :1] * fade.flip(0), measured, measured[:, -1:] * fade], 1)


def project(images: Tensor) -> Tensor:
    """Return the line integrals of (image, row, column), as (image, view, bin)."""
    samples = functional.grid_sample(images[None], _rays(), align_corners=False)[0]
    return samples.mean(2).view(-1, _VIEWS, REACH * _BINS) * 2 * REACH


def reconstruct(projections: Tensor) -> Tensor:
    """Filtered back-projection of (view, bin), onto the square around the field of view."""
    filtered = (projections @ _ramp_filter())[:, None, None]
    smeared = functional.grid_sample(filtered, _shadows(), align_corners=False)
    return smeared.mean(0)[0] * math.pi


def _centres(count: int) -> Tensor:
    return (torch.arange(count) + 0.5) * 2 / count - 1


def _angles() -> Tensor:
    return torch.arange(_VIEWS) * math.pi / _VIEWS


@cache
def _rays() -> Tensor:
    """The (x, y) of each sample on each ray of each view."""
    cos, sin = _angles().cos()[:, None, None], _angles().sin()[:, None, None]
    across, along = _centres(REACH * _BINS)[:, None], _centres(_SAMPLES_ON_A_RAY)
    points = torch.stack([across * cos - along * sin, across * sin + along * cos], -1)
    return points.view(1, -1, _SAMPLES_ON_A_RAY, 2)


@cache
def _shadows() -> Tensor:
    """Where on the detector each pixel falls, in each view."""
    cos, sin = _angles().cos()[:, None, None], _angles().sin()[:, None, None]
    across = (_centres(_BINS) * cos + _centres(_BINS)[:, None] * sin) / REACH
    return torch.stack([across, torch.zeros_like(across)], -1)


@cache
def _ramp_filter() -> Tensor:
    """Shepp and Logan's filter, as a matrix."""
    bins = torch.arange(REACH * _BINS)
    return _BINS / math.pi**2 / (1 - 4 * (bins[:, None] - bins) ** 2)
