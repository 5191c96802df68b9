"""Turn a mask picture into a value for each pixel: a label number, or a colour."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.ndimage import maximum_filter, minimum_filter

from wardround.imaging.labels.class_lists import COLOURS, Legend, colour_value
from wardround.imaging.labels.drawings import Mask

type Values = NDArray[np.integer[Any]]

WHITE = 255
# Smoothing and resizing blur an edge over at most this many pixels on each side.
_BLUR_REACH = 4
# Away from an edge, a pixel may differ from black or white by this share of white.
_NOISE, _JPEG_NOISE = 0.02, 0.25


@dataclass(frozen=True)
class MaskPicture:
    values: Values
    #: The values that occur, sorted.
    present: list[int]
    #: If the values are places in a palette, the colour of each that occurs.
    palette: dict[int, int]


def values_of(image: Image.Image, legend: Legend, *, one_class: bool) -> MaskPicture:
    """`one_class` says that the picture can only be a structure and its background."""
    if image.mode == "P":
        places = np.asarray(image)
        used = _present(places)
        table = np.reshape(image.getpalette() or [], (-1, 3)).tolist()
        colours = [colour_value(*colour) for colour in table] + [0] * (256 - len(table))
        palette = {place: colours[place] for place in used}
        if _places_are_labels(palette, colours, legend, one_class=one_class):
            return MaskPicture(places, used, palette)
    pixels = _pixels(image)
    values = pixels if pixels.ndim == 2 else _colour_values(pixels)
    present, lossy = _present(values), image.format in ("JPEG", "MPO", "WEBP")
    is_soft = len(present) > (2 if lossy else 4)
    if one_class and is_soft and (mask := _sharpened(pixels, lossy=lossy)) is not None:
        values = mask * np.uint8(WHITE)
        present = _present(values)
    return MaskPicture(values, present, {})


def _present(values: Values) -> list[int]:
    flat = values.ravel()
    return [int(value) for value in np.unique(np.append(flat[1:][flat[1:] != flat[:-1]], flat[0]))]


def _places_are_labels(
    palette: dict[int, int], colours: list[int], legend: Legend, *, one_class: bool
) -> bool:
    """Labelling tools store label numbers in a palette's places. Other programs reorder them."""
    if len(set(palette.values())) < len(palette):
        return True
    if max(colours) < COLOURS or max(legend.names) >= COLOURS:
        return False
    if 0 in palette.values() and palette.get(0) != 0:  # black is there, but has been moved
        return False
    return not (one_class and colours[0] == 0 and not legend.is_explicit)


def _pixels(image: Image.Image) -> Values:
    """Return numbers, or red, green and blue. What is transparent becomes black."""
    if image.mode == "F":
        numbers = np.nan_to_num(np.asarray(image))
        is_whole = (numbers == numbers.round()).all()
        return np.asarray((numbers if is_whole else numbers * WHITE).round(), np.int32)
    if image.mode == "L" or image.mode.startswith("I"):
        return np.asarray(image)
    if image.mode == "1":
        return np.asarray(image.convert("L"))
    pixels = np.asarray(image.convert("RGBA"))
    colour, alpha = pixels[..., :3], pixels[..., 3]
    if alpha.min() < alpha.max():
        opaque = alpha > alpha.max() // 2
        # The shape may be in the alpha channel alone.
        shown = colour if colour[opaque].any() else np.full_like(colour, WHITE)
        colour = shown * opaque[..., None]
    elif not alpha.any() and (colour == colour[0, 0]).all():
        return alpha
    red, green, blue = np.moveaxis(colour, -1, 0)
    return np.asarray(red if (red == green).all() and (red == blue).all() else colour)


def _colour_values(pixels: Values) -> Values:
    red, green, blue = np.moveaxis(pixels, -1, 0).astype(np.int32)
    grey = (red == green) & (red == blue)
    return np.asarray(np.where(grey, red, COLOURS | red << 16 | green << 8 | blue))


def _sharpened(pixels: Values, *, lossy: bool) -> Mask | None:
    """Cut a blurred edge at half height. None unless it is one bright colour on black."""
    channels = np.atleast_3d(pixels).astype(np.float32)
    strength = channels.max(-1)
    if strength.max() < WHITE / 2:
        return None
    bright = strength > strength.max() / 2
    core = minimum_filter(bright, 3)
    colour = np.median(channels[core], 0) if core.any() else channels[bright].max(0)
    mask: Mask = channels @ colour > colour @ colour / 2
    side = 2 * _BLUR_REACH + 1
    far_from_edge = minimum_filter(mask, side) == maximum_filter(mask, side)
    error = np.abs(channels - mask[..., None] * colour).max(-1)
    is_grey = error > (_JPEG_NOISE if lossy else _NOISE) * colour.max()
    # In a speckled picture, every pixel is near an edge.
    return None if is_grey[far_from_edge].any() or is_grey.mean() > 0.5 else mask
