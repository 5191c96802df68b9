"""Rebuild what a release stored, from the records in tests/stored.

Weights would take megabytes, so a record holds each tensor's name, shape and type, and its values
follow from its name. NumPy keeps RandomState's numbers the same in every release.
"""

import json
import zlib

import numpy as np
import SimpleITK as sitk
from PIL import Image
from safetensors.numpy import save_file

import wardround


def tensors_from(shapes):
    tensors = {}
    for name, (kind, *shape) in shapes.items():
        noise = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
        if kind == "int64":
            values = np.full(shape, 40)
        elif len(shape) > 1:
            values = noise / np.sqrt(np.prod(shape[1:]))
        else:
            values = noise / 10 + (not name.endswith(("bias", "mean")))
        tensors[name] = np.asarray(values, kind)
    return tensors


def write_folder(folder, record):
    folder.mkdir(parents=True)
    for name, content in record["files"].items():
        (folder / name).write_text(json.dumps(content))
    save_file(tensors_from(record["tensors"]), folder / "model.safetensors", {"format": "pt"})


def write_inputs(folder):
    rng = np.random.RandomState(0)
    (folder / "scans").mkdir(parents=True)
    blotches = Image.fromarray(rng.randint(0, 255, (6, 8)).astype(np.uint8))
    blotches.resize((80, 60), Image.Resampling.NEAREST).save(folder / "scans/scan.png")
    (folder / "scans/cases.csv").write_text("image,report\nscan.png,No effusion. A nodule.\n")
    z, y, x = np.ogrid[-8:8, -16:16, -16:16]
    hu = np.where(np.hypot(y, x) < 11 - abs(z) / 4, 0, -1000) + rng.normal(0, 30, (16, 32, 32))
    volume = sitk.GetImageFromArray(hu.astype(np.int16))
    volume.SetSpacing((6, 6, 6))
    sitk.WriteImage(volume, folder / "head.mha")


def answers(model, task, inputs, out):
    """A few numbers that rest on all of the model."""
    options = {"device": "cpu", "precision": "fp32"}
    if task == "synthesize":
        wardround.predict(model, inputs / "head.mha", out, **options)
        made = sitk.GetArrayFromImage(sitk.ReadImage(out / "head/sct.mha"))
        return made[6:10, 10:22, 10:22].mean((0, 1)).tolist()
    if task == "detect":
        best = wardround.predict(model, inputs / "scans", out, min_score=0, **options).results[0]
        return [best["score"], *best["box"]]
    (row,) = wardround.predict(model, inputs / "scans", out, **options).results
    return [value for value in row.values() if isinstance(value, float)]
