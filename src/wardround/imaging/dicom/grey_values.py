"""Convert a DICOM image's stored values to the grey that a viewer shows (PS3.3, C.11)."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydicom import Dataset
from pydicom.pixels.processing import (
    apply_color_lut,
    apply_modality_lut,
    apply_voi,
    apply_windowing,
)

from wardround.imaging.dicom.display_tags import TABLE_WHITE, display_tags
from wardround.imaging.dicom.frame_headers import frame_header
from wardround.imaging.dicom.padding import padding_in
from wardround.imaging.dicom.pixel_data import DicomImage
from wardround.imaging.formats.recording import FIRST_READER, to_eight_bits

# The Hounsfield units that 12 bits hold.
_CT_RANGE = (-1024, 3071)


class GreyFrames:
    """The frames of a DICOM image in 8-bit grey."""

    def __init__(self, image: DicomImage, reader_version: int) -> None:
        self._image, self._header, self._version = image, image.header, reader_version
        self._repair = reader_version > FIRST_READER

    def __iter__(self) -> Iterator[Image.Image]:
        for index, stored in enumerate(self._image.stored_frames(self._version)):
            if stored.ndim == 3:
                deep = stored.dtype != np.uint8
                yield _grey_of_rgb(to_eight_bits(stored, self._extremes()) if deep else stored)
            elif self._header.get("PhotometricInterpretation") == "PALETTE COLOR":
                yield Image.fromarray(self._palette[stored])
            else:
                grey = self._grey(stored, self._tags_of(index))
                if (padding := self._padding_in(stored)) is not None:
                    grey[padding] = 0
                yield Image.fromarray(grey)

    @cached_property
    def _palette(self) -> NDArray[np.uint8]:
        palette = apply_color_lut(np.arange(2**self._header.BitsAllocated), self._header)[:, :3]
        # Entries of 8 bits are often stored in 16.
        colours = (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)
        greys: NDArray[np.uint8] = np.asarray(_grey_of_rgb(colours[None]))[0]
        return greys

    @cached_property
    def _common_tags(self) -> Dataset:
        return display_tags(self._header, repair=self._repair)

    def _tags_of(self, index: int) -> Dataset:
        header = frame_header(self._header, index) if self._repair else self._header
        return self._common_tags if header is self._header else display_tags(header, repair=True)

    def _padding_in(self, stored: NDArray[Any]) -> NDArray[np.bool_] | None:
        return padding_in(stored, self._header) if self._repair else None

    def _grey(self, stored: NDArray[Any], tags: Dataset) -> NDArray[np.uint8]:
        if stored.dtype.itemsize > 2:
            return self._displayed(stored, tags)
        # Use a lookup table, since a radiograph has far more pixels than distinct values.
        low, high = int(stored.min()), int(stored.max())
        return self._displayed(np.arange(low, high + 1), tags)[stored.astype(np.int32) - low]

    def _displayed(self, stored: NDArray[Any], tags: Dataset) -> NDArray[np.uint8]:
        inverted = tags.PhotometricInterpretation == "MONOCHROME1"
        values = apply_modality_lut(stored, tags)
        if "VOILUTSequence" in tags:
            levels = apply_voi(values.round().astype(np.int64), tags) / TABLE_WHITE
        elif "WindowWidth" in tags:
            # pydicom chooses the output range itself. Windowing -inf and inf reveals its ends.
            black, white = apply_windowing(np.array([-np.inf, np.inf]), tags)
            with np.errstate(over="ignore"):
                levels = (apply_windowing(values, tags) - black) / (white - black)
        elif possible := self._possible_range(tags):
            levels = np.interp(values, possible, (0, 1))
        else:
            return to_eight_bits(values, self._extremes(), inverted=inverted)
        shown = 255 * (1 - levels if inverted else levels)
        return np.asarray(shown.round(), np.uint8)

    def _possible_range(self, tags: Dataset) -> tuple[float, float] | None:
        """Return the values that are black and white without a window, if the header tells."""
        if not self._repair:
            return None
        if self._header.get("Modality") == "CT" and self._header.BitsAllocated > 8:
            return _CT_RANGE
        # Many files state 16 bits and use fewer, and signed values seldom fill their range.
        if tags.BitsStored >= 16 or tags.PixelRepresentation:
            return None
        possible = apply_modality_lut(np.arange(2**tags.BitsStored), tags)
        return float(possible.min()), float(possible.max())

    def _extremes(self) -> tuple[float, float] | None:
        """The lowest and highest value of all frames, or None to scale each by itself."""
        has_padding = "PixelPaddingValue" in self._header
        is_needed = self._repair and (has_padding or self._image.frame_count > 1)
        return self._measured_extremes if is_needed else None

    @cached_property
    def _measured_extremes(self) -> tuple[float, float]:
        ends: list[float] = []
        for index, stored in enumerate(self._image.stored_frames(self._version)):
            padding = self._padding_in(stored)
            values = stored if padding is None else stored[~padding]
            if values.size:
                values = apply_modality_lut(values, self._tags_of(index))
                ends += float(values.min()), float(values.max())
        return min(ends, default=0), max(ends, default=0)


def _grey_of_rgb(rgb: NDArray[np.uint8]) -> Image.Image:
    return Image.fromarray(rgb).convert("L")
