"""The forms in which label files give a structure: a box, polygons, or a mask."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from wardround.core.task import Box

type Mask = NDArray[np.bool_]
type Points = NDArray[np.float64]

MAX_CROSSINGS = 4_000_000


class Polygons(NamedTuple):
    label: str
    #: The corners of each part, in rows of x and y, as fractions of the displayed image.
    parts: Sequence[Points]


class Bitmap(NamedTuple):
    label: str
    #: It covers the whole image, as displayed or as stored.
    mask: Mask


type Drawing = Box | Polygons | Bitmap


def rectangle(x0: float, y0: float, x1: float, y1: float) -> Points:
    return np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)], np.float64)


def rotated(points: Points, degrees: float, around: Points | None = None) -> Points:
    """Turn points in pixels clockwise on the screen, by default around their centre."""
    centre = points.mean(0) if around is None else around
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return centre + (points - centre) @ np.array([(cos, sin), (-sin, cos)]) if degrees else points


def bounds_of(drawing: Drawing) -> Box:
    if isinstance(drawing, Polygons):
        corners = np.concatenate(drawing.parts)
        return Box(drawing.label, *corners.min(0).tolist(), *corners.max(0).tolist())
    if isinstance(drawing, Bitmap):
        (rows, columns), (height, width) = extent_of(drawing.mask), drawing.mask.shape
        x0, x1 = columns.start / width, columns.stop / width
        return Box(drawing.label, x0, rows.start / height, x1, rows.stop / height)
    return drawing


def extent_of(mask: Mask, margin: int = 0) -> tuple[slice, slice]:
    """Return the rows and columns that hold the mask, and a margin around it."""
    rows, columns = (
        slice(max(int(used[0]) - margin, 0), int(used[-1]) + 1 + margin)
        if len(used)
        else slice(0, 0)
        for used in (np.flatnonzero(mask.any(axis)) for axis in (1, 0))
    )
    return rows, columns


def resized(mask: Mask, width: int, height: int) -> Mask:
    """Move a mask between an image's stored and displayed pixels, where these differ."""
    if mask.shape == (height, width):
        return mask
    return np.asarray(Image.fromarray(mask).resize((width, height), Image.Resampling.NEAREST))


def rasterise(parts: Sequence[Points], width: int, height: int) -> Mask:
    """Return the pixels whose centre lies in any part. The image spans 0 to 1 on both axes.

    Pillow also fills every pixel that an edge touches, COCO's routine rounds corners to a fifth of
    a pixel, and scikit-image is too slow for large outlines. So the rows are filled here.
    """
    mask = np.zeros((height, width), np.bool_)
    for part in parts:
        # Rounded, so that the same corner in fractions and in pixels is the same number.
        fill_polygon(mask, (part * (width, height)).round(2))
    return mask


def fill_polygon(mask: Mask, corners: Points) -> None:
    """Set the pixels whose centre is inside. The first pixel spans 0 to 1 on both axes."""
    height, width = mask.shape
    rows, columns = _crossings(corners, width, height)
    if len(rows):
        top, left = rows.min(), columns.min()
        flips = np.zeros((rows.max() + 1 - top, columns.max() + 1 - left), np.bool_)
        np.logical_xor.at(flips, (rows - top, columns - left), True)
        inside = np.logical_xor.accumulate(flips, 1)[:, :-1]
        mask[top : top + inside.shape[0], left : left + inside.shape[1]] |= inside


def _crossings(
    corners: Points, width: int, height: int
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Where an edge crosses the middle of a row: that row, and the first pixel past the edge."""
    start, end = corners, np.roll(corners, -1, 0)
    # Each edge runs downwards, so that an edge and its reverse give the same crossings.
    upwards = start[:, 1:] > end[:, 1:]
    start, end = np.where(upwards, end, start), np.where(upwards, start, end)
    first, stop = (_next_pixel(points[:, 1], height) for points in (start, end))
    counts = stop - first
    if counts.sum() > MAX_CROSSINGS:
        raise ValueError(f"the polygon is past the limit of {MAX_CROSSINGS:,} crossings of a row")
    edges = np.repeat(np.arange(len(corners)), counts)
    rows = np.arange(len(edges)) - (counts.cumsum() - counts - first)[edges]
    (x0, y0), (x1, y1) = start[edges].T, end[edges].T
    return rows, _next_pixel(x0 + (rows + 0.5 - y0) * (x1 - x0) / (y1 - y0), width)


def _next_pixel(positions: Points, count: int) -> NDArray[np.intp]:
    return np.ceil(positions - 0.5).clip(0, count).astype(np.intp)
