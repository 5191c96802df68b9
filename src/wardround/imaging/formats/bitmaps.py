"""Decode PNG, JPEG, TIFF and similar formats with Pillow."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps, TiffImagePlugin

from wardround.core.errors import InputError
from wardround.core.files import read_start, reading
from wardround.imaging.formats.recording import MAX_PIXELS, refuse_past_limits, to_eight_bits

MAX_PICTURE_BYTES = 2048 * 2**20
_FORMATS = ["PNG", "JPEG", "TIFF", "BMP", "WEBP", "GIF"]


def decode_picture(path: Path, *, grey: bool = True) -> Iterator[Image.Image]:
    """Yield each page of a TIFF or an animation, rotated as its EXIF tag says.

    Without `grey` a page is as it is stored, and lasts only until the next one is read.
    """
    with reading(path, MAX_PICTURE_BYTES), path.open("rb") as file:
        try:
            image = Image.open(file, formats=_FORMATS)
            # A camera's second picture in a JPEG is a preview.
            frames = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
            for number in range(frames):
                image.seek(number)
                refuse_past_limits(path, *image.size, frames)
                image.load()
                ImageOps.exif_transpose(image, in_place=True)
                yield _grey(image, path) if grey else image
        except InputError:
            raise
        except Image.DecompressionBombError as error:
            raise InputError(
                f"{path} is past the limit of {MAX_PIXELS:,} pixels. Scale it down."
            ) from error
        except Exception as error:  # Pillow's decoders have no common exception class
            raise InputError(
                f"{path} is cut short, damaged, or not an image. Export it again, or remove it."
            ) from error


def _grey(image: Image.Image, path: Path) -> Image.Image:
    tiff = image.tag_v2 if isinstance(image, TiffImagePlugin.TiffImageFile) else None
    if image.mode.startswith(("I", "F")):
        # Pillow would clip these at 255, and it applies "white is zero" only to 8-bit images.
        inverted = tiff is not None and tiff.get(ExifTags.Base.PhotometricInterpretation) == 0
        return Image.fromarray(to_eight_bits(np.nan_to_num(np.asarray(image)), inverted=inverted))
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
