"""Decode PNG, JPEG, TIFF and similar formats with Pillow."""

from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageSequence, TiffImagePlugin, UnidentifiedImageError

from wardround.core.errors import InputError
from wardround.core.files import read_start, reading
from wardround.imaging.formats.recording import (
    FIRST_READER,
    LATEST_READER,
    MAX_PIXELS,
    decoding,
    refuse_past_limits,
    to_eight_bits,
)

MAX_PICTURE_BYTES = 2048 * 2**20
_FORMATS = ["PNG", "JPEG", "TIFF", "BMP", "WEBP", "GIF"]


def decode_picture(
    path: Path, reader_version: int = LATEST_READER, *, grey: bool = True
) -> Iterator[Image.Image]:
    """Yield each page of a TIFF or an animation, rotated as its EXIF tag says.

    Without `grey` a page is as it is stored, and lasts only until the next one is read.
    """
    with reading(path, MAX_PICTURE_BYTES), path.open("rb") as file, decoding(path):
        try:
            image = Image.open(file, formats=_FORMATS)
            # A camera's second picture in a JPEG is a preview.
            frames = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
            shares_scale = grey and frames > 1 and reader_version > FIRST_READER
            extremes = _extremes(image, path, frames) if shares_scale else None
            for number in range(frames):
                image.seek(number)
                refuse_past_limits(path, *image.size, frames)
                image.load()
                ImageOps.exif_transpose(image, in_place=True)
                yield _grey(image, path, extremes) if grey else image
        except Image.DecompressionBombError as error:
            raise InputError(
                f"{path} is past the limit of {MAX_PIXELS:,} pixels. Scale it down."
            ) from error
        except UnidentifiedImageError:  # its own message is only the file's name
            raise ValueError(f"it is none of {', '.join(_FORMATS)}") from None


def _is_deep(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def _extremes(image: Image.Image, path: Path, frames: int) -> tuple[float, float] | None:
    """Return the lowest and highest value of all pages, if they have more than 8 bits."""
    ends: list[float] = []
    for page in takewhile(_is_deep, ImageSequence.Iterator(image)):
        refuse_past_limits(path, *page.size, frames)
        values = np.nan_to_num(np.asarray(page))
        ends += float(values.min()), float(values.max())
    return (min(ends), max(ends)) if ends else None


def _grey(image: Image.Image, path: Path, extremes: tuple[float, float] | None) -> Image.Image:
    tiff = image.tag_v2 if isinstance(image, TiffImagePlugin.TiffImageFile) else None
    if _is_deep(image):
        # Pillow would clip these at 255, and it applies "white is zero" only to 8-bit images.
        inverted = tiff is not None and tiff.get(ExifTags.Base.PhotometricInterpretation) == 0
        values = np.nan_to_num(np.asarray(image))
        return Image.fromarray(to_eight_bits(values, extremes, inverted=inverted))
    image.info.pop("transparency", None)  # not part of a scan
    grey = image.convert("L")
    grey.info.clear()  # metadata must not reach overlays
    if image.mode in ("RGB", "RGBA") and np.asarray(grey).max() < 64:
        # Of 16-bit colour, Pillow keeps the upper 8 bits. A PNG gives its depth in byte 24.
        deep_png = image.format == "PNG" and read_start(path, 25)[24] == 16
        if deep_png or (tiff is not None and 16 in tiff.get(ExifTags.Base.BitsPerSample, ())):
            raise InputError(
                f"{path} is 16-bit colour, and would be read too dark. Save it as 16-bit grey."
            )
    return grey
