"""Save a user's array as a file that `predict` reads without loss, and read its results back."""

import csv
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from wardround.core.errors import InputError
from wardround.core.task import Json, Predictions
from wardround.imaging.formats.recording import refuse_past_limits

type _Spacing = float | Sequence[float] | None

_IMAGE, _VOLUME = "array.tif", "array.mha"


@dataclass(frozen=True)
class ArrayResult:
    #: The rows that `predict` gives for a file.
    results: list[Json]
    #: Whether the input is unlike the training data. None if the model cannot tell.
    unfamiliar: bool | None
    #: Results on the input's own grid: "mask", or "sct" and "uncertainty".
    arrays: dict[str, NDArray[Any]]


def write_image(folder: Path, array: ArrayLike, spacing_mm: _Spacing, report: str) -> None:
    values = _numbers(array)
    is_colour = values.ndim > 2 and values.shape[-1] in (3, 4)
    if values.ndim > 2 and values.shape[-1] == 1:
        values = values[..., 0]
    if values.ndim - is_colour not in (2, 3):
        raise InputError(
            f"The array has the shape {values.shape}. Expected (rows, columns) or (frames, rows, "
            "columns), with any colours last."
        )
    frames = values if values.ndim - is_colour == 3 else values[np.newaxis]
    refuse_past_limits(Path(_IMAGE), frames.shape[2], frames.shape[1], len(frames))
    low, high = frames.min(), frames.max()
    if frames.dtype.kind in "fb" and 0 <= low <= high <= 1:
        frames, high = frames * np.float32(255), 255
    is_eight_bits = 0 <= low <= high <= 255
    if is_colour and not is_eight_bits:
        raise InputError("The array's colours must lie from 0 to 255, or from 0 to 1.")
    frames = np.rint(frames).astype(np.uint8) if is_eight_bits else frames.astype(np.float32)
    first, *others = map(Image.fromarray, frames)
    first.save(folder / _IMAGE, save_all=True, append_images=others)

    row: Json = {"image": _IMAGE, "report": report}
    if spacing_mm is not None:
        row["pixel_height_mm"], row["pixel_width_mm"] = _steps(spacing_mm, 2)
    with (folder / "cases.csv").open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file).writerows([row.keys(), row.values()])


def write_volume(folder: Path, array: ArrayLike, spacing_mm: _Spacing) -> None:
    import SimpleITK as sitk  # slow to load, and only volumes need it

    values = _numbers(array)
    if values.ndim != 3 or spacing_mm is None:
        raise InputError("This model needs a volume of three axes, and its spacing_mm.")
    image = sitk.GetImageFromArray(values.astype(np.float32))
    image.SetSpacing(_steps(spacing_mm, 3)[::-1])
    sitk.WriteImage(image, str(folder / _VOLUME))


def result_of(done: Predictions, out: Path) -> ArrayResult:
    arrays = {}
    for path in out.glob("masks/*.png"):
        with Image.open(path) as mask:
            arrays["mask"] = np.array(mask)
    for path in out.glob("*/*.mha"):
        import SimpleITK as sitk

        arrays[path.stem] = sitk.GetArrayFromImage(sitk.ReadImage(str(path)))
    can_tell = any(not math.isnan(distance) for distance in done.distances.values())
    return ArrayResult(done.results, bool(done.unfamiliar) if can_tell else None, arrays)


def _numbers(array: ArrayLike) -> NDArray[Any]:
    values = np.asarray(array)
    if values.dtype.kind not in "biuf" or not values.size or not np.isfinite(values).all():
        raise InputError("The array must hold real numbers, without NaN or infinity.")
    return values


def _steps(spacing_mm: float | Sequence[float], axes: int) -> list[float]:
    steps = _numbers(spacing_mm).astype(float).ravel()
    if len(steps) not in (1, axes) or steps.min() <= 0:
        raise InputError(f"spacing_mm is {spacing_mm}. Expected one positive number, or {axes}.")
    return [float(step) for step in np.broadcast_to(steps, axes)]
