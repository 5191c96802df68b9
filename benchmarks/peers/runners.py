"""A peer's whole job, for a process of its own. Each returns the seconds after its imports."""

import runpy
import time
from importlib import import_module
from pathlib import Path

#: A peer stops after so long, and the rest of its time is worked out from its pace.
PATIENCE_SECONDS = 15


def _seconds(work, total):
    """`work` yields the size of each batch. The seconds that it ran, and those of the rest."""
    started = time.perf_counter()
    # The first batch also sets up and warms up, so it has no part in the pace.
    done = first = next(work)
    warm = time.perf_counter()
    while done < total and time.perf_counter() - warm < PATIENCE_SECONDS:
        done += next(work)
    now = time.perf_counter()
    return now - started, (now - warm) * (total - done) / (done - first) if done < total else 0


def _setting(autocast):
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    return device, torch.autocast(device, torch.bfloat16, enabled=autocast)


def stock_training(task, site, examples, size, autocast):
    stock = import_module(f"benchmarks.peers.stock_{task}")

    def work():
        step = stock.trainer(Path(site), *_setting(autocast), size)
        yield from iter(step, None)

    return _seconds(work(), examples)


def stock_prediction(task, site, out, total, autocast):
    stock = import_module(f"benchmarks.peers.stock_{task}")
    return _seconds(stock.predictor(Path(site), Path(out), *_setting(autocast)), total)


def onnx_prediction(task, site, export, total):
    """Our own default model in ONNX Runtime, by the example.py that `export` writes.

    That is in fp32, and takes one image or slice at a time.
    """
    import csv

    import onnxruntime
    import SimpleITK as sitk
    from PIL import Image

    onnxruntime.disable_telemetry_events()
    site = Path(site)

    def work():
        example = runpy.run_path(f"{export}/example.py")
        for row in csv.DictReader((site / "cases.csv").read_text().splitlines()):
            if task == "detect":
                example["detect"](Image.open(site / row["image"]))
            elif task == "classify":
                example["classify"](Image.open(site / row["image"]), row["report"])
            else:
                cbct = sitk.ReadImage(site / row["case"] / "cbct.mha")
                made = example["synthesize"](cbct, sitk.BinaryDilate(cbct > -500))
                sitk.WriteImage(made, f"{export}/sct.mha")
            yield 1

    return _seconds(work(), total)
