"""Area, length, thickness and the fitted ellipse of the structure in a mask."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial import ConvexHull
from scipy.spatial.distance import cdist
from skimage.measure import find_contours

from wardround.tasks.measure.geometry.ellipse import Ellipse, fit_ellipse
from wardround.tasks.measure.geometry.midline import midline, path_length, polygon_area

Mask = NDArray[np.bool_]
Points = NDArray[np.float64]
#: The width and height of a pixel in millimetres, or None if they are unknown.
Spacing = tuple[float, float] | None

THIRDS = ("thickness_start", "thickness_middle", "thickness_end")
QUANTITIES = ("area", "length", "thickness", "circumference", *THIRDS, "long_axis", "short_axis")
#: A piece below this share of the largest one's area is a speck, and no piece of its own.
SPECK = 0.1
#: Pixels that meet at a corner belong to one piece.
TOUCHING = np.ones((3, 3), bool)
# Thirds are given when the midline is at least this many times as long as the structure is thick.
_LONG = 2.5
# A hole of this share of the area makes the structure a ring.
_RING_HOLE = 0.1
# An even sample of this many pixels divides a larger structure into thirds just as well.
_MOST_PIXELS = 20_000
# The network's outline of a cut structure may stop short of the edge by this share of the image.
_BORDER = 1 / 128
# A cut structure's ellipse may be this many times longer, or smaller, than what is seen of it.
_MOST_EXTRAPOLATION = 2


@dataclass(frozen=True)
class Measured:
    """Points are x and y in pixels of the mask, whose first pixel spans 0 to 1."""

    #: By quantity, in millimetres, or else in pixels. One that is undefined is left out.
    values: dict[str, float]
    outline: Points
    #: The two ends of each straight distance.
    callipers: dict[str, Points]
    #: The "midline" of a long structure, or the "ellipse" of a round one.
    curves: dict[str, Points]
    pieces: int
    leaves_frame: bool


def column(quantity: str, spacing: Spacing, kind: str = "") -> str:
    """Name a value with its unit, such as "area_mm2", "length_px" or "length_error_mm"."""
    unit = ("mm" if spacing else "px") + "2" * (quantity == "area")
    return "_".join(filter(None, (quantity, kind, unit)))


def bounds(mask: Mask) -> tuple[slice, slice]:
    """Return the rows and columns that a mask, which must not be empty, spans."""
    rows, columns = np.flatnonzero(mask.any(1)), np.flatnonzero(mask.any(0))
    return slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)


def touches_edge(mask: Mask) -> bool:
    return bool(mask[[0, -1]].any() or mask[:, [0, -1]].any())


def leaves_frame(mask: Mask) -> bool:
    rows, columns = bounds(mask)
    corners = np.array([[columns.start, rows.start], [columns.stop, rows.stop]], float)
    return bool(_on_border(corners, mask).any())


def _on_border(points: Points, mask: Mask) -> Mask:
    margin = max(0.25, _BORDER * max(mask.shape))
    return np.asarray(((points < margin) | (points > np.array(mask.shape[::-1]) - margin)).any(1))


def measure(mask: Mask, spacing: Spacing = None) -> Measured:
    """Measure a mask that is not empty. The area is of all of it, the rest of its largest piece."""
    scale = np.array(spacing or (1.0, 1.0))
    rows, columns = bounds(mask)
    numbers = ndimage.label(mask[rows, columns], TOUCHING)[0]
    sizes = np.bincount(numbers.ravel())[1:]
    piece, corner = numbers == sizes.argmax() + 1, np.array([columns.start, rows.start])
    edge, *holes = (contour + corner for contour in _contours(piece))
    on_border = _on_border(edge, mask)
    outline = _smoothed(edge) * scale

    hull = outline[ConvexHull(outline).vertices]
    spans = cdist(hull, hull)
    callipers = {"length": hull[list(np.unravel_index(spans.argmax(), spans.shape))]}
    values, curves = {"area": sizes.sum() * scale.prod(), "length": spans.max()}, {}

    # Where the frame cuts the structure off, its edge says nothing of the ellipse.
    ellipse, area = fit_ellipse(outline[~on_border]), sizes.max() * scale.prod()
    if ellipse and on_border.any() and not _is_plausible(ellipse, values["length"], area):
        ellipse = None
    if ellipse:
        values["circumference"] = ellipse.circumference
        values["long_axis"], values["short_axis"] = ellipse.diameters

    # The mean of all chords across a midline is the area over the midline's length.
    if holes and polygon_area(holes[0]) > _RING_HOLE * sizes.max():
        around = path_length(outline) + path_length(_smoothed(holes[0]) * scale)
        values["thickness"] = area / (around / 2)
    else:
        line = midline(outline)
        values["thickness"] = area / path_length(line)
        if path_length(line) >= _LONG * values["thickness"]:
            curves["midline"] = line
            centres = (np.argwhere(piece)[:, ::-1] + corner + 0.5) * scale
            for name, thickness, ends in _thirds(line, centres, values["thickness"]):
                values[name], callipers[name] = thickness, ends
    if ellipse and not curves:
        curves["ellipse"] = ellipse.points()
    return Measured(
        {name: float(values[name]) for name in QUANTITIES if name in values},
        outline / scale,
        {name: ends / scale for name, ends in callipers.items()},
        {name: curve / scale for name, curve in curves.items()},
        int((sizes >= SPECK * sizes.max()).sum()),
        bool(on_border.any()),
    )


def _is_plausible(ellipse: Ellipse, length: float, area: float) -> bool:
    """What is left of a cut structure's edge may be straight, and then fits any ellipse."""
    long, short = ellipse.diameters
    return max(long / length, area / (np.pi * long * short / 4)) <= _MOST_EXTRAPOLATION


def _contours(piece: Mask) -> list[Points]:
    """Return the closed outer edge, and then those of the holes, the largest first."""
    found = find_contours(np.pad(piece, 1), 0.5, fully_connected="high")
    return sorted((contour[:, ::-1] - 0.5 for contour in found), key=polygon_area, reverse=True)


def _smoothed(edge: Points) -> Points:
    """Remove the pixels' steps, whose outermost corners would make each length too long."""
    smooth = ndimage.gaussian_filter1d(edge[:-1], min(1.0, len(edge) / 40), axis=0, mode="wrap")
    return np.vstack([smooth, smooth[:1]])


def _thirds(line: Points, centres: Points, mean: float) -> list[tuple[str, float, Points]]:
    """Give each pixel to the nearest third of the midline. Return thicknesses and callipers."""
    middles, steps = (line[1:] + line[:-1]) / 2, np.diff(line, axis=0)
    centres = centres[:: len(centres) // _MOST_PIXELS + 1]
    nearest = cdist(centres, middles, "sqeuclidean").argmin(1) * 3 // len(middles)
    thicknesses = 3 * mean * np.bincount(nearest, minlength=3) / len(centres)
    thirds = []
    for number, (name, thickness) in enumerate(zip(THIRDS, thicknesses, strict=True)):
        place = (2 * number + 1) * len(middles) // 6
        across = steps[place, ::-1] * [1, -1] / np.linalg.norm(steps[place]) * thickness / 2
        thirds.append((name, float(thickness), middles[place] + np.array([-across, across])))
    return thirds
