"""Simulated midline views of a fetal head, for the demo and the tests. No real scan is in them."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

#: A closed polygon, as x and y in pixels.
type Outline = NDArray[np.float64]

CLASSES = ("corpus_callosum", "cerebellum")


@dataclass(frozen=True)
class Scanner:
    width: int
    height: int
    gain: float
    gamma: float
    speckle_blur: float


SCANNERS = {
    "north": Scanner(256, 192, 1.0, 1.0, 0.7),
    "south": Scanner(256, 176, 0.7, 1.2, 1.0),
    "west": Scanner(240, 192, 1.2, 0.8, 0.5),
    "unseen": Scanner(272, 192, 0.9, 0.9, 0.8),
}


def draw_head(rng: np.random.Generator, scanner: Scanner) -> tuple[Image.Image, list[Outline]]:
    """Draw an image, and outline each class. One in seven is off the midline, and shows none."""
    size = np.array([scanner.width, scanner.height])
    centre = size * rng.uniform(0.42, 0.58, 2)
    radius = scanner.height * rng.uniform(0.36, 0.48)
    angle, side = rng.uniform(-0.35, 0.35), rng.choice([-1, 1])
    turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]])
    tissue = Image.new("L", (scanner.width, scanner.height), 45)

    def paint(x: float, y: float, a: float, b: float, grey: int, hollow: float = 0.0) -> Outline:
        """Paint an ellipse in head coordinates (its upper arch if hollow)."""
        around = np.linspace(math.pi if hollow else 0, 2 * math.pi, 48)
        outline = np.c_[np.cos(around) * a, np.sin(around) * b]
        if hollow:
            outline = np.vstack([outline, outline[::-1] * hollow])
        points = (outline + np.array([x, y])) * [side, 1] * radius @ turn.T + centre
        ImageDraw.Draw(tissue).polygon(points.ravel().tolist(), fill=grey)
        return np.asarray(points)

    paint(0, 0, 1.25, 1.0, 220)
    paint(0, 0, 1.18, 0.93, 95)
    for _ in range(6):
        x, y, a, b = rng.uniform([-0.75, -0.55, 0.04, 0.04], [0.75, 0.55, 0.13, 0.13])
        paint(x, y, a, b, int(rng.integers(40, 150)))
    outlines = []
    if rng.random() > 1 / 7:
        x, y, length, height = rng.uniform([-0.25, -0.2, 0.38, 0.22], [0.0, 0.0, 0.55, 0.34])
        paint(x, y, length * 1.12, height * 1.2, 170, hollow=0.6)
        outlines.append(paint(x, y, length, height, 15, hollow=0.72))
        x, y, a, b = rng.uniform([0.5, 0.3, 0.15, 0.14], [0.65, 0.45, 0.22, 0.2])
        outlines.append(paint(x, y, a, b, 185))
    return _as_ultrasound(tissue, rng, scanner), outlines


def _as_ultrasound(tissue: Image.Image, rng: np.random.Generator, scanner: Scanner) -> Image.Image:
    y, x = np.mgrid[: scanner.height, : scanner.width]
    in_fan = np.abs(x - scanner.width / 2) < scanner.width * 0.3 + y * 0.6
    attenuation = 1 - 0.3 * y / scanner.height
    echo = np.asarray(tissue) / 255 * rng.rayleigh(0.8, in_fan.shape) * attenuation
    shown = (echo * scanner.gain).clip(0, 1) ** scanner.gamma * in_fan
    image = Image.fromarray((shown * 255).astype(np.uint8))
    return image.filter(ImageFilter.GaussianBlur(scanner.speckle_blur))
