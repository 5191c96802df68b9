"""Fill masks that hold only a line drawn around the structure, and tell them from true rings."""

import math
from collections import Counter, defaultdict
from enum import Enum, auto

import numpy as np
from scipy import ndimage
from skimage.morphology import convex_hull_image, disk

from wardround.core.errors import some_of
from wardround.imaging.labels.annotations import SiteFiles
from wardround.imaging.labels.drawings import Mask, extent_of
from wardround.imaging.labels.outlines import Outlines, unpack_mask

# Mean widths in pixels. Hardly any anatomy is labelled as finely as the first.
_FINE_PEN, _BROAD_PEN, _BROADEST_PEN = 2.5, 4.5, 12
# How many times its own area a line encloses: at least, if it is roomy, and if it is very roomy.
_LOOP, _ROOMY, _VERY_ROOMY = 0.25, 2, 5
# Resizing breaks a fine line. Widening it this much on both sides joins it, and keeps its middle.
_BRIDGE = 2
_MARGIN = _BRIDGE + 2
_TOUCHING = np.ones((3, 3), np.bool_)


class _Look(Enum):
    SOLID = auto()
    #: Thin, but around nothing, like a vessel.
    STRAND = auto()
    RING = auto()
    LINE = auto()
    RING_OR_LINE = auto()


def fill_pen_lines(given: SiteFiles, found: Outlines, *, always: bool) -> None:
    """Decide for each class, from all its masks, whether they are lines. If so, fill them."""
    looks: dict[str, dict[tuple[str, int], _Look]] = defaultdict(dict)
    for key, packed in found.frames.items():
        for label, runs in packed:
            looks[label][key] = _look_of(unpack_mask(runs, given.scans[key[0]].shape))
    for label, by_frame in looks.items():
        counts = Counter(by_frame.values())
        loops, rings = counts[_Look.LINE] + counts[_Look.RING_OR_LINE], counts[_Look.RING]
        if not always and loops <= rings + counts[_Look.STRAND]:
            continue
        if always or (counts[_Look.LINE] > counts[_Look.RING_OR_LINE] and 10 * rings <= loops):
            hollow = [key for key, look in by_frame.items() if always or look != _Look.SOLID]
            _fill(given, found, label, hollow)
        elif loops > counts[_Look.SOLID]:
            given.remarks.problems.append(
                f"{given.files.folder}: the masks of '{label}' may be lines drawn around it, or a "
                'structure that is a ring. Say which in the site\'s table: labels = "outlines" '
                'fills them, and labels = "masks" keeps them.'
            )


def _fill(given: SiteFiles, found: Outlines, label: str, frames: list[tuple[str, int]]) -> None:
    unclosed = []
    for name, frame in frames:
        line = unpack_mask(dict(found.frames[name, frame])[label], given.scans[name].shape)
        if (filled := filled_to_middle(line)) is None:
            unclosed.append(name)
        else:
            found.replace(name, frame, label, filled)
    if unclosed:
        given.remarks.problems.append(
            f"The line around '{label}' is not closed in the masks of {some_of(unclosed)}. Close "
            "it, or draw it up to the edge of the image."
        )
    given.remarks.count(
        [name for name, _ in frames],
        f"Images whose mask is a line around '{label}', which is filled. If the line is the "
        'structure itself, set labels = "masks"',
    )


def _look_of(mask: Mask) -> _Look:
    mask = mask[extent_of(mask, _MARGIN)]
    if not _is_line(mask):
        return _Look.SOLID
    width = _mean_width(mask)
    if (parts := _loops_in(mask)) is None or not parts[0].any():
        if width <= _FINE_PEN and _runs_almost_around(mask):
            return _Look.LINE
        return _Look.STRAND if width <= _BROAD_PEN else _Look.SOLID
    room = parts[1].sum() / parts[0].sum()
    if width <= _FINE_PEN or (width <= _BROAD_PEN and room >= _ROOMY):
        return _Look.LINE
    return _Look.RING_OR_LINE if width <= _BROAD_PEN or room >= _VERY_ROOMY else _Look.RING


def _runs_almost_around(line: Mask) -> bool:
    """Whether it is a loop with gaps, which must not pass for a thin structure."""
    hull = convex_hull_image(line)
    rim = hull & ~ndimage.binary_erosion(hull)
    is_roomy = hull.sum() > _VERY_ROOMY * line.sum()
    return bool(is_roomy and ndimage.maximum_filter(line, 5)[rim].mean() > 0.8)


def _mean_width(mask: Mask) -> float:
    """Twice the area over the perimeter. Counting pixels' sides overstates a curve by 4 / pi."""
    sides = np.count_nonzero(np.diff(mask, axis=0)) + np.count_nonzero(np.diff(mask, axis=1))
    return float(2 * np.count_nonzero(mask) / max(sides * math.pi / 4, 1))


def _is_line(mask: Mask) -> bool:
    width = _mean_width(mask)
    return bool(width <= _BROADEST_PEN and np.count_nonzero(mask) > 8 * width**2)


def filled_to_middle(mask: Mask) -> Mask | None:
    """Fill each closed line, up to its middle. Solid parts stay. None if a line is not closed."""
    filled, extent = mask.copy(), extent_of(mask, _MARGIN)
    if (parts := _loops_in(mask[extent])) is None:
        return None
    line, inside = parts
    if line.any():
        # Half of the line's pixels are kept: those that are most surrounded by the inside.
        blur = max(1, _mean_width(line) / 2)
        # The inside goes on past the edge of the image, while a line along that edge ends there.
        depth = ndimage.gaussian_filter(inside * 1.0, blur, mode="nearest")[line]
        depth += ndimage.gaussian_filter(line / 2, blur, mode="constant")[line]
        kept = np.zeros(len(depth), np.bool_)
        kept[np.argsort(-depth.round(6), kind="stable")[: len(depth) // 2]] = True
        filled[extent][line] = kept
        filled[extent] |= inside
    return filled


def _loops_in(mask: Mask) -> tuple[Mask, Mask] | None:
    """Like `_line_and_inside`, but small gaps in a fine line are bridged."""
    parts = _line_and_inside(mask)
    if (parts and parts[0].any()) or not _is_line(mask) or _mean_width(mask) > _BROAD_PEN:
        return parts
    bridged = _line_and_inside(ndimage.binary_dilation(mask, disk(_BRIDGE)))
    return bridged if bridged and bridged[0].any() else None


def _line_and_inside(mask: Mask) -> tuple[Mask, Mask] | None:
    """Return the lines and what they enclose, or None if some enclose nothing.

    Where the mask touches the array's edge, that must be the edge of the image.
    """
    line, inside, unclosed = (np.zeros_like(mask) for _ in range(3))
    pieces, _ = ndimage.label(mask, _TOUCHING)
    for number, extent in enumerate(ndimage.find_objects(pieces), 1):
        piece = pieces[extent] == number
        filled = _without_holes(piece)
        if filled.sum() >= (1 + _LOOP) * piece.sum():
            line[extent] |= piece
            inside[extent] ^= filled  # a loop within a loop is a hole
        elif _is_line(np.pad(piece, 1)):
            unclosed[extent] |= piece
    if unclosed.any():
        line |= unclosed
        inside ^= _closed_by_frame(unclosed)
    inside &= ~mask
    if not line.any():
        return line, inside
    # A line around something has the inside on one side, and the outside on the other.
    reach = 2 * math.ceil(_mean_width(line)) + 3
    near = [ndimage.maximum_filter(side, reach)[line] for side in (inside, ~inside & ~mask)]
    return (line, inside) if (near[0] & near[1]).mean() >= 0.8 else None


def _without_holes(piece: Mask) -> Mask:
    regions, _ = ndimage.label(~np.pad(piece, 1))
    return np.asarray(regions[1:-1, 1:-1] != regions[0, 0])


def _closed_by_frame(line: Mask) -> Mask:
    """Of the regions that the line cuts the image into, return those that it bends around."""
    regions, count = ndimage.label(~line)
    if count < 2:
        return np.zeros_like(line)
    in_hull = np.bincount(regions[convex_hull_image(line)], minlength=count + 1)
    share = in_hull / np.bincount(regions.ravel())
    is_inside = (share > 0.25) & (share > share[1:].min())
    return np.asarray(is_inside[regions] & ~line)
