"""Draw outlines, callipers and measurements on a scan."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

from wardround.core.task import Json
from wardround.imaging.drawing import LegendLine, colour_of, with_legend
from wardround.tasks.measure.geometry.measurements import (
    THIRDS,
    Mask,
    Measured,
    Points,
    Spacing,
    bounds,
    column,
)
from wardround.tasks.measure.metrics import MAIN_QUANTITIES

_TRUE, _FOUND, _CALLIPER, _CURVE = (60, 230, 90), (255, 70, 220), (255, 255, 255), (70, 200, 255)
# A smaller scan is enlarged, since callipers would hide its structure.
_LEAST_SIDE = 400


def with_callipers(
    scan: Image.Image,
    corner: Points,
    structures: Sequence[tuple[Mask, Measured, Json]],
    classes: Sequence[str],
    spacing: Spacing,
    warning: str,
) -> Image.Image:
    """Each structure is its mask, which starts at `corner` of the scan, its sizes and its row."""
    zoom = -(-_LEAST_SIDE // max(scan.size))
    picture = scan.resize((scan.width * zoom, scan.height * zoom)).convert("RGB")
    draw, stroke, legend = ImageDraw.Draw(picture), max(1, max(picture.size) // 450), []

    def line(points: Points, colour: tuple[int, ...]) -> None:
        # Pillow's coordinates name whole pixels, and it rounds them down.
        draw.line(((points + corner) * zoom).ravel().tolist(), colour, stroke)

    for mask, measured, row in structures:
        colour = colour_of(row["label"], classes)
        for curve in measured.curves.values():
            line(curve, _CURVE)
        if measured.pieces > 1:
            edge = Image.fromarray(_edge(mask)).resize((mask.shape[1] * zoom, len(mask) * zoom))
            picture.paste(colour, (int(corner[0]) * zoom, int(corner[1]) * zoom), edge)
        line(measured.outline, colour)
        for name, ends in measured.callipers.items():
            for mark in _calliper(ends, 4 * stroke / zoom, dotted=name == "length"):
                line(mark, _CALLIPER)
        legend += _legend(row, spacing, colour)
    return with_legend(picture, legend, warning)


def _calliper(ends: Points, arm: float, *, dotted: bool) -> list[Points]:
    """A cross at each end with dots between, as on a scanner; or a plain bar."""
    if not dotted:
        return [ends]
    dots = np.linspace(ends[0], ends[1], max(2, round(np.linalg.norm(ends[1] - ends[0]) / arm / 2)))
    crosses = [np.array([end - step, end + step]) for end in ends for step in arm * np.eye(2)]
    return [*crosses, *(np.array([dot, dot + arm / 8]) for dot in dots)]


def _legend(row: Json, spacing: Spacing, colour: tuple[int, ...]) -> list[LegendLine]:
    texts, thirds = [], [row[column(third, spacing)] for third in THIRDS]
    for quantity in MAIN_QUANTITIES:
        name = column(quantity, spacing)
        # The ellipse of a long structure is in the table, but would only puzzle here.
        if row[name] is not None and not (quantity == "circumference" and None not in thirds):
            digits = 0 if quantity == "area" else 1
            text = f"{quantity.replace('circumference', 'ellipse')} {row[name]:.{digits}f}"
            text += f" {name.rpartition('_')[2]}"
            if (low := row[f"{name}_low"]) is not None:
                text += f" ({low:.{digits}f}-{row[f'{name}_high']:.{digits}f})"
            texts.append(text)
        if quantity == "thickness" and None not in thirds:
            texts.append("   by thirds " + ", ".join(f"{third:.1f}" for third in thirds))
    lines: list[LegendLine] = [(f"{row['score']:.2f}  {row['label']}", colour)]
    lines += [(text, "silver") for text in texts]
    lines += [("leaves the frame", "gold")] * row["leaves_frame"]
    return lines + [(f"{row['pieces']} pieces: largest measured", "gold")] * (row["pieces"] > 1)


def against_the_truth(
    scan: Image.Image, found: Mapping[int, Mask], true: Mapping[int, Mask]
) -> Image.Image:
    """Draw both outlines, and cut the picture to their surroundings."""
    picture, masks = scan.convert("RGB"), [*true.values(), *found.values()]
    for number, mask in enumerate(masks):
        picture.paste(_TRUE if number < len(true) else _FOUND, mask=Image.fromarray(_edge(mask)))
    if not masks:
        return picture
    rows, columns = bounds(np.any(masks, 0))
    margin = max(scan.size) // 8
    low = np.maximum([columns.start - margin, rows.start - margin], 0).tolist()
    high = np.minimum([columns.stop + margin, rows.stop + margin], scan.size).tolist()
    return picture.crop((*low, *high))


def _edge(mask: Mask) -> Mask:
    depth = max(1, max(mask.shape) // 450)
    return np.asarray(mask & ~ndimage.binary_erosion(mask, iterations=depth))
