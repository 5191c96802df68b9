"""Pictures for people: a scan with its boxes, and a contact sheet of many."""

import colorsys
import math
import textwrap
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import accumulate, islice
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from wardround.core.files import make_folder, replacing
from wardround.core.task import Box, Tile

TILES_ON_SHEET = 24
_BACKGROUND = (24, 24, 24)
_LEGEND_WIDTH_IN_LETTERS = 18
_COLUMNS, _TILE_SIDE, _GAP = 4, 400, 8
_LETTER, _LINE, _CAPTION_LINES, _CAPTION_LETTERS = 14, 18, 3, 54


def spread[ItemT](items: Sequence[ItemT], count: int = TILES_ON_SHEET) -> list[ItemT]:
    """At most `count` of them, evenly from the first to the last."""
    count = min(count, len(items))
    return [items[n * (len(items) - 1) // max(count - 1, 1)] for n in range(count)]


def overlay(
    image: Image.Image,
    boxes: Sequence[Box],
    legend: Sequence[str],
    classes: Sequence[str],
    warning: str = "",
) -> Image.Image:
    """A line for each box stands beside the scan, since names would hide small structures."""
    letter = max(12, max(image.size) // 45)
    size = (image.width + letter * _LEGEND_WIDTH_IN_LETTERS, image.height)
    picture = Image.new("RGB", size, _BACKGROUND)
    picture.paste(with_boxes(image, boxes, classes, max(1, letter // 10)))
    lines = textwrap.wrap(warning, 24)
    colours: list[str | tuple[int, ...]] = ["gold" for _ in lines]
    colours += [colour_of(box.label, classes) for box in boxes]
    for row, line in enumerate([*lines, *legend]):
        place = (image.width + letter // 2, round(letter // 2 + row * letter * 1.4))
        picture.paste(colours[row] if row < len(colours) else "silver", place, _ink(line, letter))
    return picture


@lru_cache(maxsize=512)
def _ink(line: str, letter: int) -> Image.Image:
    """The same few labels and scores come up in scan after scan."""
    mask = Image.new("L", (letter * _LEGEND_WIDTH_IN_LETTERS, letter * 3 // 2))
    ImageDraw.Draw(mask).text((0, 0), _printable(line), 255, ImageFont.load_default(letter))
    return mask


def write_contact_sheet(path: Path, tiles: Iterable[Tile], classes: Sequence[str] = ()) -> bool:
    """False if there is no tile. Sheets that are given the same `classes` share their colours."""
    shown = [_fitted(tile) for tile in islice(tiles, TILES_ON_SHEET)]
    if not shown:
        return False
    drawn = list(dict.fromkeys(box.label for tile in shown for box in tile.boxes))
    classes = list(dict.fromkeys([*classes, *drawn]))
    font = ImageFont.load_default(_LETTER)
    width = _TILE_SIDE + _GAP
    lines = max(len(_wrapped(tile.caption)) for tile in shown)
    rows = [shown[start : start + _COLUMNS] for start in range(0, len(shown), _COLUMNS)]
    heights = (max(tile.picture.height for tile in row) + lines * _LINE + 2 * _GAP for row in rows)
    tops = list(accumulate(heights, initial=math.ceil(len(drawn) / _COLUMNS) * _LINE + 2 * _GAP))
    size = (_GAP + _COLUMNS * width, tops[-1])
    sheet = Image.new("RGB", size, _BACKGROUND)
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
    """Only its owner can read it, since it shows a patient."""
    make_folder(path.parent, private=True)
    with replacing(path, private=True) as partial:
        picture.save(partial, "PNG", compress_level=1)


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
    """Pillow's own font has no accents, and would draw a box for each letter that has one."""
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


def colour_of(label: str, classes: Sequence[str]) -> tuple[int, ...]:
    # Neighbours in the list are often neighbours in the body, so they get distant hues.
    number, half = classes.index(label), (len(classes) + 1) // 2
    hue = (number // 2 + half * (number % 2)) / len(classes)
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue + 0.15, 0.7, 1))
