"""Convert a DICOM frame's stored values to the grey that a viewer shows (PS3.3, C.11)."""

import copy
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

from wardround.imaging.formats.recording import to_eight_bits


def to_grey(stored: NDArray[Any], header: Dataset) -> Image.Image:
    if stored.ndim == 3:  # the decoder has already turned YBR into RGB
        return _grey_of_rgb(stored if stored.dtype == np.uint8 else to_eight_bits(stored))
    if header.PhotometricInterpretation == "PALETTE COLOR":
        palette = apply_color_lut(np.arange(2**header.BitsAllocated), header)[:, :3]
        # Entries of 8 bits are often stored in 16.
        colours = (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8)
        return Image.fromarray(np.asarray(_grey_of_rgb(colours[None]))[0][stored])
    if stored.dtype.itemsize > 2:
        return Image.fromarray(_displayed(stored, header))
    # Use a lookup table, since a radiograph has far more pixels than distinct values.
    low, high = int(stored.min()), int(stored.max())
    table = _displayed(np.arange(low, high + 1), header)
    return Image.fromarray(table[stored.astype(np.int32) - low])


def _grey_of_rgb(rgb: NDArray[np.uint8]) -> Image.Image:
    return Image.fromarray(rgb).convert("L")


def _displayed(stored: NDArray[Any], header: Dataset) -> NDArray[np.uint8]:
    inverted = (
        header.PhotometricInterpretation == "MONOCHROME1"
        or header.get("PresentationLUTShape") == "INVERSE"
    )
    has_rescale = None not in (header.get("RescaleSlope"), header.get("RescaleIntercept"))
    has_modality = has_rescale or header.get("ModalityLUTSequence")
    values = apply_modality_lut(stored, header) if has_modality else stored
    if header.get("VOILUTSequence"):
        levels = _apply_voi_lut(values, header)
    elif header.get("WindowWidth") and header.get("WindowCenter") is not None:
        # pydicom chooses the output range itself. Windowing -inf and inf reveals its ends.
        black, white = apply_windowing(np.array([-np.inf, np.inf]), header)
        with np.errstate(over="ignore"):
            levels = (apply_windowing(values, header) - black) / (white - black)
    else:
        return to_eight_bits(values, inverted=inverted)
    grey: NDArray[np.uint8] = (255 * (1 - levels if inverted else levels)).round().astype(np.uint8)
    return grey


def _apply_voi_lut(values: NDArray[Any], header: Dataset) -> NDArray[np.float64]:
    table = copy.deepcopy(header.VOILUTSequence[0])
    entries, first, bits = table.LUTDescriptor
    # pydicom indexes the table with the entries' own type, which overflows if that has 8 bits.
    table.LUTDescriptor = [entries, first, 16]
    holder = Dataset()
    holder.VOILUTSequence = [table]
    holder.set_original_encoding(*header.original_encoding)
    levels: NDArray[np.float64] = apply_voi(values.round().astype(np.int64), holder) / (2**bits - 1)
    return levels.clip(0, 1)
