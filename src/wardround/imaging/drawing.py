"""Draw pictures for people to look at: a scan with its boxes, and a contact sheet of many."""

import colorsys
import math
import textwrap
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import accumulate, batched, islice
from pathlib import Path

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from wardround.core.files import make_folder, replacing
from wardround.core.task import Box, Tile

#: A text and its colour.
type LegendLine = tuple[str, str | tuple[int, ...]]

TILES_ON_SHEET = 24
_BACKGROUND = (24, 24, 24)
_LEGEND_WIDTH_IN_LETTERS = 18
_COLUMNS, _TILE_SIDE, _GAP = 4, 400, 8
_FONT_SIZE, _LINE, _CAPTION_LINES, _CAPTION_LETTERS = 14, 18, 3, 54


def spread[ItemT](items: Sequence[ItemT], count: int = TILES_ON_SHEET) -> list[ItemT]:
    """Pick at most `count` items, evenly spaced from the first to the last."""
    count = min(count, len(items))
    return [items[n * (len(items) - 1) // max(count - 1, 1)] for n in range(count)]


def with_legend(image: Image.Image, legend: Sequence[LegendLine], warning: str = "") -> Image.Image:
    """Write the results beside the scan, where they hide no small structures."""
    font_size = max(12, max(image.size) // 45)
    lines: list[LegendLine] = [(line, "gold") for line in textwrap.wrap(warning, 24)]
    lines += legend or [("nothing found", "silver")]
    height = max(image.height, round((len(lines) * 1.4 + 1) * font_size))
    size = (image.width + font_size * _LEGEND_WIDTH_IN_LETTERS, height)
    picture = Image.new("RGB", size, _BACKGROUND)
    picture.paste(image)
    for row, (line, colour) in enumerate(lines):
        x, y = image.width + font_size / 2, round(font_size // 2 + row * font_size * 1.4)
        for letter in "".join(_printable(line).splitlines())[: 4 * _LEGEND_WIDTH_IN_LETTERS]:
            mask, advance = _glyph(letter, font_size)
            picture.paste(colour, (round(x), y), mask)
            x += advance
    return picture


@lru_cache(maxsize=512)
def _glyph(letter: str, font_size: int) -> tuple[Image.Image, float]:
    """Render one letter, and give its width. Rendering each line anew would slow prediction."""
    font, mask = ImageFont.load_default(font_size), Image.new("L", (font_size, font_size * 3 // 2))
    ImageDraw.Draw(mask).text((0, 0), letter, 255, font)
    return mask, font.getlength(letter)


def write_contact_sheet(path: Path, tiles: Iterable[Tile], classes: Sequence[str] = ()) -> bool:
    """Write the tiles in a grid, or return False if there are none. `classes` sets the colours."""
    shown = [_fitted(tile) for tile in islice(tiles, TILES_ON_SHEET)]
    if not shown:
        return False
    drawn = list(dict.fromkeys(box.label for tile in shown for box in tile.boxes))
    classes = list(dict.fromkeys([*classes, *drawn]))
    font = ImageFont.load_default(_FONT_SIZE)
    width = _TILE_SIDE + _GAP
    lines = max(len(_wrapped(tile.caption)) for tile in shown)
    rows = batched(shown, _COLUMNS, strict=False)
    heights = (max(tile.picture.height for tile in row) + lines * _LINE + 2 * _GAP for row in rows)
    tops = list(accumulate(heights, initial=math.ceil(len(drawn) / _COLUMNS) * _LINE + 2 * _GAP))
    sheet = Image.new("RGB", (_GAP + _COLUMNS * width, tops[-1]), _BACKGROUND)
    draw = ImageDraw.Draw(sheet)
    for number, label in enumerate(sorted(drawn, key=classes.index)):
        row, column = divmod(number, _COLUMNS)
        place = (_GAP + column * width, _GAP + row * _LINE)
        draw.text(place, _printable(label)[:_CAPTION_LETTERS], colour_of(label, classes), font)
    for number, tile in enumerate(shown):
        row, column = divmod(number, _COLUMNS)
        left, upper = _GAP + column * width, tops[row]
        sheet.paste(with_boxes(tile.picture, tile.boxes, classes, 1), (left, upper))
        caption = "\n".join(_wrapped(tile.caption))
        draw.text((left, upper + tile.picture.height + 2), caption, "silver", font)
    write_png(path, sheet)
    return True


def write_png(path: Path, picture: Image.Image) -> None:
    """Write a grey or RGB PNG that only its owner can read, since it shows a patient."""
    # Pillow tries every filter on each row, which takes four times as long for no smaller a file.
    encoded = imagecodecs.png_encode(np.asarray(picture), 1, filter=imagecodecs.PNG.FILTER.SUB)
    make_folder(path.parent, private=True)
    with replacing(path, private=True) as partial:
        partial.write_bytes(encoded)


def _fitted(tile: Tile) -> Tile:
    scale = _TILE_SIDE / max(tile.picture.size)
    width, height = (max(1, round(side * scale)) for side in tile.picture.size)
    picture = tile.picture.resize((width, height), Image.Resampling.BILINEAR)
    return Tile(picture, tile.caption, tile.boxes)


def _wrapped(caption: str) -> list[str]:
    paragraphs = map(_printable, caption.splitlines())
    lines = [line for text in paragraphs for line in textwrap.wrap(text, _CAPTION_LETTERS)]
    if len(lines) > _CAPTION_LINES:
        lines[_CAPTION_LINES - 1] += " ..."
    return lines[:_CAPTION_LINES]


def _printable(text: str) -> str:
    """Reduce text to ASCII, since Pillow's built-in font draws a box for an accented letter."""
    letters = (c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return "".join(letters).encode("ascii", "replace").decode()


def with_boxes(
    image: Image.Image, boxes: Sequence[Box], classes: Sequence[str], stroke: int
) -> Image.Image:
    picture = image.convert("RGB")
    draw = ImageDraw.Draw(picture)
    for box in boxes:
        corners = [edge * side for edge, side in zip(box[1:], image.size * 2, strict=True)]
        draw.rectangle(corners, outline=colour_of(box.label, classes), width=stroke)
    return picture


def draw_outlines(
    picture: Image.Image, masks: Mapping[str, NDArray[np.bool_]], classes: Sequence[str]
) -> Image.Image:
    """Return the picture in RGB, with the edge of each mask in the colour of its class."""
    from scipy.ndimage import minimum_filter  # imported here, to keep the start-up fast

    pixels = np.array(picture.convert("RGB"))
    # Thick enough to survive the scaling to a tile of a contact sheet.
    stroke = max(1, round(max(picture.size) / _TILE_SIDE))
    for label, mask in masks.items():
        inner = minimum_filter(mask, 2 * stroke + 1, mode="constant")
        pixels[mask & ~inner] = colour_of(label, classes)
    return Image.fromarray(pixels)


def colour_of(label: str, classes: Sequence[str]) -> tuple[int, ...]:
    # Neighbours in the list are often neighbours in the body, so they get distant hues.
    number, half = classes.index(label), (len(classes) + 1) // 2
    hue = (number // 2 + half * (number % 2)) / len(classes)
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue + 0.15, 0.7, 1))
