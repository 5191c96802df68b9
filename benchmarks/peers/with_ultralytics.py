"""Train Ultralytics' YOLO11n, or predict with it. `benchmarks.race` runs this in the peer's Python.

with_ultralytics.py train WORK CPU_SECONDS
with_ultralytics.py predict WORK INPUT OUT
"""

import os
import sys
import time
from pathlib import Path
from types import SimpleNamespace

# At the default of 640, half an hour of one core is only about ten epochs.
IMAGE_SIZE = 320
# Without `nbs`, four batches would add up to one step, and a short run would have too few steps.
TRAINING = {"batch": 8, "nbs": 8, "cache": "ram", "workers": 0, "plots": False, "amp": False}


def load(work, name):
    settings_folder = work / "settings"
    settings_folder.mkdir(exist_ok=True)
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_CONFIG_DIR=str(settings_folder))
    import ultralytics
    from ultralytics.utils import torch_utils

    ultralytics.settings.update(sync=False)
    torch_utils.cpu_threads = lambda threads=None: 1  # it would ignore OMP_NUM_THREADS
    return ultralytics.YOLO(name)


def train(work, seconds):
    model = load(work, "yolo11n.yaml")
    from ultralytics.engine import trainer

    # `time=` fits the schedule to a clock. This clock stands still while other programs run.
    trainer.time = SimpleNamespace(**vars(time) | {"time": time.process_time})
    model.train(
        data=work / "data" / "data.yaml",
        time=(float(seconds) - time.process_time()) / 3600,
        imgsz=IMAGE_SIZE,
        device="cpu",
        project=work,
        name="trained",
        exist_ok=True,
        **TRAINING,
    )


def predict(work, images, out, mode="result"):
    """Write a text file of boxes for each image. `scoring` keeps faint ones, which mAP needs."""
    model, out = load(work, work / "trained" / "weights" / "best.pt"), Path(out)
    settings = {
        "result": {},
        "overlays": {"save": True},
        "scoring": {"conf": 0.001, "max_det": 100},
    }[mode]
    common = {"device": "cpu", "save_txt": True, "save_conf": True, "verbose": False}
    place = {"project": out.parent, "name": out.name, "exist_ok": True}
    for _ in model.predict(images, stream=True, **common, **place, **settings):
        pass


if __name__ == "__main__":
    {"train": train, "predict": predict}[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
