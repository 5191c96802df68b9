"""Turn a training slice into one of a larger body, badly scanned in a small field of view."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from wardround.tasks.synthesize.augmentation import as_another_scanner
from wardround.tasks.synthesize.residual_network import NEIGHBOURS
from wardround.tasks.synthesize.scanner_physics import REACH, normal_noise, reconstruction_error

# Treatment machines have fields of view of about 250 mm, or up to 500 with an offset detector.
_RADII_MM = (115, 125, 125, 135, 150, 220)
_MAX_ZOOM = 2
_SCENE_PIXELS = 64
_MAX_MOTION_MM = 6


def rescanned(slab: Tensor, pixel_mm: float, rng: np.random.Generator) -> Tensor:
    """Take and return (scan, CT and mask; slice; row; column). Scan and CT are densities."""
    radius_mm = float(rng.choice(_RADII_MM))
    # The body is enlarged, so that a site with only heads also learns from something like a trunk.
    radius = max(2, round(radius_mm / pixel_mm / _MAX_ZOOM ** (rng.random() ** 2)))
    inside = slab[2, NEIGHBOURS].nonzero()
    chosen = inside[torch.from_numpy(rng.integers(len(inside), size=3))]
    centre = chosen.float().mean(0).round().int().tolist()
    side = 2 * round(radius_mm / pixel_mm)

    def around_centre(images: Tensor, half: int, pixels: int) -> Tensor:
        return _resized(window(images, (centre[0] - half, centre[1] - half), 2 * half), pixels)

    body = around_centre(slab[1], REACH * radius, _SCENE_PIXELS)
    # Organs move in the plane and through it.
    movement = torch.tensordot(
        normal_noise(rng, 2), torch.stack(torch.gradient(body[NEIGHBOURS])), 1
    )
    movement = rng.random() ** 2 * (0.3 * movement + (body[-1] - body[0]) / 2)
    error = rng.uniform(0.3, 1) * reconstruction_error(body[NEIGHBOURS], movement, radius_mm, rng)

    cbct, ct, mask = around_centre(slab.flatten(0, 1), radius, side).unflatten(0, (3, -1))
    generator = torch.Generator().manual_seed(int(rng.integers(2**63)))
    scan = as_another_scanner(cbct.lerp(ct, rng.random())[None], ct[None], generator)[0]
    scan = _blurred_by_motion(scan, _MAX_MOTION_MM / pixel_mm * rng.random() ** 2, rng)
    axis = (torch.arange(side) + 0.5) * 2 / side - 1
    distance = torch.hypot(axis[:, None], axis)
    scan = _shaded(scan + _resized(error[None], side), distance, rng)

    in_view = ((1 - distance) * side / 2).clamp(0, 1)
    # A real scan is scaled by its own soft tissue before the network sees it.
    tissue = (ct[NEIGHBOURS] - 1).abs() + (1 - in_view) < 0.2
    if tissue.any():
        scan *= math.exp(rng.normal(0, 0.04)) / scan[NEIGHBOURS][tissue].median().clamp(min=0.3)
    return torch.stack([scan * in_view, ct * in_view, (mask > 0.5) * in_view.ceil()])


def window(images: Tensor, corner: tuple[int, int], side: int) -> Tensor:
    """Cut out a square, with zeros where it reaches beyond the images."""
    (top, left), (rows, columns) = corner, images.shape[-2:]
    return functional.pad(images, (-left, left + side - columns, -top, top + side - rows))


def _resized(images: Tensor, side: int) -> Tensor:
    shrinks = side < images.shape[-1]
    return functional.interpolate(images[None], (side, side), mode="bilinear", antialias=shrinks)[0]


def _blurred_by_motion(scan: Tensor, pixels: float, rng: np.random.Generator) -> Tensor:
    step, axis = max(1, math.ceil(pixels)), int(rng.choice([-1, -2]))
    return scan.lerp((scan.roll(step, axis) + scan.roll(-step, axis)) / 2, 0.6 * pixels / step)


def _shaded(scan: Tensor, distance: Tensor, rng: np.random.Generator) -> Tensor:
    """Add shading of random shapes, so that no network can rely on the simulation's own."""
    noise = normal_noise(rng, 1, 3, *[int(rng.integers(2, 6))] * 2)
    anywhere, dark, bright = functional.interpolate(noise, distance.shape, mode="bicubic")[0]
    # Tissue fades towards the edge on some sides, and has a thin bright rim on others.
    distance = distance.clamp(max=1)
    fade = rng.uniform(0, 1.6) * distance ** (2 ** rng.uniform(1, 3.3)) * (2 * dark).sigmoid()
    rim = rng.uniform(0, 1.5) * distance ** (2 ** rng.uniform(2.5, 4.5)) * bright.clamp(0, 1.5)
    gain = torch.exp(rng.uniform(0, 0.15) * anywhere) * (1 + rim)
    return torch.relu(gain * (scan - fade * scan.lerp(torch.ones(1), rng.random())))
