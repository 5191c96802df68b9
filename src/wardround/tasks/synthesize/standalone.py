"""Make a synthetic CT with the exported model: python example.py CBCT MASK OUT

The scan is in HU, and the body's mask is on its grid.
It needs only: pip install onnxruntime numpy pillow simpleitk
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import SimpleITK as sitk
from PIL import Image

HERE = Path(__file__).parent
MODEL = json.loads((HERE / "export.json").read_text())
SESSION = onnxruntime.InferenceSession(HERE / "model.onnx")
Array = np.typing.NDArray[Any]


def resized(volume: Array, shape: Any) -> Array:
    def plane(values: Array, rows: int, columns: int) -> Array:
        image = Image.fromarray(values.astype(np.float32))
        return np.asarray(image.resize((columns, rows), Image.Resampling.BILINEAR))

    slices, rows, columns = (max(1, round(side)) for side in shape)
    flat = np.stack([plane(values, rows, columns).ravel() for values in volume])
    return plane(flat, slices, rows * columns).reshape(slices, rows, columns)


def box_around(mask: Array, margins: Any) -> tuple[slice, ...]:
    ends = [np.flatnonzero(mask.any(others))[[0, -1]] for others in ((1, 2), (0, 2), (0, 1))]
    return tuple(slice(max(a - n, 0), b + 1 + n) for (a, b), n in zip(ends, margins, strict=True))


def without_haze(hu: Array) -> Array:
    planes = hu[:: max(1, len(hu) // 16)]
    clear, measured = planes < -400, planes > -990
    from_left = np.logical_and.accumulate(clear, 2)
    from_right = np.logical_and.accumulate(clear[..., ::-1], 2)[..., ::-1]
    around = planes[(from_left | from_right) & measured]
    if around.size > 0.1 * measured.sum():
        low, air, high = np.quantile(around, [0.25, 0.5, 0.75])
        if -750 < air < -450 and high - low < 120:
            hu = hu - ((air + 200 - hu) / 140).clip(0, 1) * (air + 1000)
    return hu


def without_fine_noise(density: Array, small: Array) -> Array:
    tissue = np.abs(small - 1) < 0.3
    if small.size < density.size and tissue.any():
        detail = density - resized(small, density.shape)
        power = resized(detail**2, small.shape)
        noise_share = np.minimum(min(np.median(power[tissue]), 0.05**2) / (power + 1e-12), 1)
        density = density - detail * resized(noise_share, density.shape)
    return density


def by_residual(hu: Array, mask: Array, spacing: Array) -> tuple[tuple[slice, ...], Array]:
    has_gain = "gain" in [output.name for output in SESSION.get_outputs()]
    if has_gain:
        hu = without_haze(hu)
    box = box_around(mask, [0, *np.ceil(MODEL["margin_mm"] / spacing[1:]).astype(int)])
    density = (hu[box].clip(-1000, 9213) + 1000) / (np.median(hu[hu > -550]) + 1000)
    native, planned = np.array([spacing[0], spacing[1:].min()]), MODEL["spacing_mm"]
    near = np.abs(np.log(native / planned)) <= np.log(MODEL["spacing_tolerance"])
    small = resized(density, density.shape * spacing / np.where(near, native, planned)[[0, 1, 1]])
    count, rows, columns = small.shape
    ends = [(0, -side % MODEL["side_multiple"]) for side in (rows, columns)]
    padded = np.pad(small, [(2, 2), *ends], mode="edge")
    slices = [SESSION.run(None, {"slabs": padded[None, n : n + 5]}) for n in range(count)]
    outputs = np.concatenate(slices, 1)[..., :rows, :columns]
    if has_gain:
        density = without_fine_noise(density, small) * resized(outputs[2], density.shape)
    correction = resized(outputs[0], density.shape)
    return box, ((density + correction) * 1000 - 1000).clip(-1000, 3071)


def by_pix2pix(hu: Array, mask: Array, spacing: Array) -> tuple[tuple[slice, ...], Array]:
    box, side = box_around(mask, [0, 0, 0]), MODEL["image_size"]
    scaled = (np.interp(hu, MODEL["cbct_range"], [0, 1]) * mask)[box]
    extent = np.multiply(scaled.shape, spacing)
    cube, by_axis = resized(scaled, extent / extent.max() * side), []
    for axis in range(3):
        planes = np.moveaxis(cube, axis, 0)
        inner = tuple(slice((side - n) // 2, (side + n) // 2) for n in planes.shape[1:])
        square, outputs = np.zeros((side, side), np.float32), []
        for plane in planes:
            square[inner] = plane
            outputs.append(SESSION.run(None, {"slices": square[None, None]})[0][0, 0][inner])
        by_axis.append(np.moveaxis(np.stack(outputs), 0, axis))
    return box, resized(np.interp(np.median(by_axis, 0), [-1, 1], MODEL["ct_range"]), scaled.shape)


def synthesize(cbct: Any, body: Any) -> Any:
    """Take and return SimpleITK images. The result is oriented to LPS."""
    cbct, body = (sitk.DICOMOrient(image, "LPS") for image in (cbct, body))
    hu, mask = sitk.GetArrayFromImage(cbct).astype(np.float32), sitk.GetArrayFromImage(body) > 0
    method = by_pix2pix if "image_size" in MODEL else by_residual
    box, result = method(hu, mask, np.array(cbct.GetSpacing()[::-1]))
    synthetic = np.full(hu.shape, -1000, np.int16)
    synthetic[box] = np.where(mask[box], result.round(), -1000)
    image = sitk.GetImageFromArray(synthetic)
    image.CopyInformation(cbct)
    return image


if __name__ == "__main__":
    sitk.WriteImage(synthesize(*map(sitk.ReadImage, sys.argv[1:3])), sys.argv[3])
