"""Time and memory of `classify` at one site of growing size, and what caching features saves.

The radiographs and reports are simulated. To keep this short, the sizes are run at 56 pixels:
the encoder's work is the same for each image, and the rest is what might grow.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch

from wardround.core.cache import Cache
from wardround.core.progress import Progress
from wardround.core.runtime import choose_runtime
from wardround.tasks.classify.features import Encoders
from wardround.tasks.classify.options import ClassifyOptions, ClassifySite
from wardround.tasks.classify.phantom import write_site
from wardround.tasks.classify.task import ClassifyTask


def run_at_size(folder, cases):
    write_site(folder / str(cases), cases, seed=0, reports=True)
    study = folder / f"{cases}.toml"
    study.write_text(f'task = "classify"\nclassify.image_size = 56\nsites.one.data = "{cases}"\n')
    command = [sys.executable, Path(__file__).with_name("run_study.py"), study]
    done = subprocess.run(
        [*command, "--out", folder / f"run-{cases}"], capture_output=True, text=True, check=True
    )
    print(f"{cases} images: {done.stdout.splitlines()[-1]}", flush=True)


@torch.no_grad()
def cost_of_a_batch(folder):
    write_site(folder / "batch", 32, seed=1, reports=False)
    task, options = ClassifyTask(), ClassifyOptions()
    data = task.read_site(options, ClassifySite(data=folder / "batch"), Progress())
    encoders = Encoders(options, task.plan(options, {"": data.summary(1)}), choose_runtime())
    for _ in range(2):  # the first loads the encoder
        with Cache() as cache:
            started = time.perf_counter()
            encoders.fill(cache, data.cases, Progress())
            encoded = time.perf_counter()
            encoders.features_of(data.cases, cache)
            read = time.perf_counter()
    print(f"32 images: {encoded - started:.2f} s to encode, {read - encoded:.4f} s to read")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1529, 15290])
    with tempfile.TemporaryDirectory() as name:
        cost_of_a_batch(Path(name))
        for size in parser.parse_args().sizes:
            run_at_size(Path(name), size)
