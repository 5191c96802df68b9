"""Predict a folder with wardround's own export in ONNX Runtime, by the export's example.py.

with_onnx.py TASK EXPORT INPUT OUT

It writes JSON for an image, and a volume for a scan. It draws no picture and checks no input.
"""

import csv
import json
import os
import runpy
import sys
from functools import partial
from pathlib import Path

import onnxruntime
from PIL import Image


def load(export):
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    # It does not read this variable itself. With 0, it takes every core.
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", "0"))
    onnxruntime.InferenceSession = partial(onnxruntime.InferenceSession, sess_options=options)
    sys.path.insert(0, str(export))
    return runpy.run_path(str(export / "example.py"))


def predict_images(task, example, folder, out):
    for row in csv.DictReader((folder / "cases.csv").read_text().splitlines()):
        image = Image.open(folder / row["image"])
        if task == "detect":
            result = example["detect"](image)
        elif task == "measure":
            result = example["measure_image"](image, (float(row["pixel_mm"]),) * 2)
        else:
            result = example["classify"](image, row["report"])
        (out / f"{Path(row['image']).name}.json").write_text(json.dumps(result))


def predict_volumes(example, folder, out):
    import SimpleITK as sitk

    for file in sorted(folder.glob("*/cbct.mha")):
        scan, mask = sitk.ReadImage(file), file.with_name("mask.mha")
        body = sitk.ReadImage(mask) if mask.exists() else sitk.BinaryDilate(scan > -500)
        sitk.WriteImage(example["synthesize"](scan, body), out / f"{file.parent.name}.mha")


if __name__ == "__main__":
    task, (export, folder, out) = sys.argv[1], map(Path, sys.argv[2:])
    out.mkdir(exist_ok=True)
    if task == "synthesize":
        predict_volumes(load(export), folder, out)
    else:
        predict_images(task, load(export), folder, out)
