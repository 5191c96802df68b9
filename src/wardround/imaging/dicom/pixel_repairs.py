"""Correct DICOM pixels whose header is wrong about their layout, colours or bits."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

# JPEG leaves this much colour in a grey pixel.
_NEARLY_GREY = 4


def is_meant_as_clip(header: Dataset) -> bool:
    return "FrameTime" in header or "FrameIncrementPointer" in header


def layout_of(length: int, header: Dataset, stated: Mapping[str, Any]) -> dict[str, Any]:
    """Return the correction of pydicom's options that fits `length` uncompressed bytes exactly.

    Raise ValueError if the bytes hold several frames that nothing explains, as they may be one
    frame of another kind.
    """
    kind = str(header.get("PhotometricInterpretation")).strip().upper()
    bits, is_colour = header.get("BitsStored") or 0, kind.startswith(("RGB", "YBR"))
    frames = length // _bytes_of({**stated, "number_of_frames": 1})
    corrections: list[dict[str, Any]] = [{}]
    if is_colour:
        corrections.append({"samples_per_pixel": 3, "photometric_interpretation": kind})
    if not is_colour or stated["number_of_frames"] == 1:
        corrections.append({"samples_per_pixel": 1, "photometric_interpretation": kind})
    if stated["bits_allocated"] < bits <= 16:
        corrections.append({"bits_allocated": 16, "bits_stored": bits})
    if frames > stated["number_of_frames"]:
        corrections.append({"number_of_frames": frames})
    for correction in corrections:
        size = _bytes_of({**stated, **correction})
        if length not in (size, size + size % 2):
            continue
        if "number_of_frames" in correction and not is_meant_as_clip(header):
            raise ValueError(
                f"it has {length:,} bytes of pixels, and its header describes "
                f"{_bytes_of(stated):,}; see its frames, samples per pixel and bits allocated"
            )
        return correction
    return {}


def _bytes_of(options: Mapping[str, Any]) -> int:
    keys = ("rows", "columns", "number_of_frames", "samples_per_pixel", "bits_allocated")
    return math.ceil(math.prod(int(options[key]) for key in keys) / 8)


def is_ybr(samples: NDArray[Any], *, declared: bool) -> bool:
    """Whether a colour frame is YBR and not RGB.

    A scan is mostly grey: it has three equal samples in RGB, and two in mid-range in YBR. The
    header is overruled only if the frame is mostly grey the other way, and hardly at all its way.
    """
    if samples.dtype != np.uint8:
        return declared
    some = samples[::4, ::4].astype(np.int16)
    grey_as_rgb = np.ptp(some, axis=-1) <= _NEARLY_GREY
    grey_as_ybr = np.abs(some[..., 1:] - 128).max(axis=-1) <= _NEARLY_GREY
    its_way, other_way = (grey_as_ybr, grey_as_rgb) if declared else (grey_as_rgb, grey_as_ybr)
    telling = ~(its_way & other_way)  # mid-grey fits both
    if telling.mean() < 0.1:
        return declared
    overruled = other_way[telling].mean() > 0.5 and its_way[telling].mean() < 0.01
    return declared != bool(overruled)


def within_bits_stored(values: NDArray[Any], bits_stored: int, high_bit: int) -> NDArray[Any]:
    """Drop what lies outside Bits Stored, such as an old-style overlay."""
    unused = 8 * values.itemsize - bits_stored
    if unused <= 0 or values.dtype.kind == "f":
        return values
    below = high_bit + 1 - bits_stored
    # Some old scanners fill the upper bits. More often High Bit is simply wrong, so look.
    if 0 < below <= unused and not (values & (2**below - 1)).any():
        values = values >> below
    kept: NDArray[Any] = (values << unused) >> unused
    if np.array_equal(kept, values):
        return values
    # If Bits Stored is understated, or lossy compression overshot it, then the upper bits belong
    # to the picture. Dropping them would add edges, where dropping an overlay removes some.
    return kept if _roughness(kept) <= _roughness(values) else values


def _roughness(values: NDArray[Any]) -> float:
    exact = values.astype(np.float32)
    return float(sum(np.abs(np.diff(exact, axis=axis)).sum(dtype=np.float64) for axis in (0, 1)))
