"""Time and peak memory of a whole `detect` run at one site of growing size.

python -m benchmarks.costs.detect_scale [--sizes 400 12000] [--set KEY=VALUE ...]

The images are simulated and small, and the run has two rounds. The work for each image is the same
at any size of site: what might grow is reading, validating and testing all of them.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.support.timing import cost_of
from wardround.tasks.detect.phantom import Scanner, write_site

_STUDY = """task = "detect"
federation = { rounds = 2, local_steps = 10 }
detect = { image_size = 96, encoder_size = 56, encoder_blocks = 1 }
sites.one.data = "data"
"""


def run_at_size(images, settings):
    with tempfile.TemporaryDirectory() as name:
        study = Path(name, "study.toml")
        write_site(Path(name, "data"), Scanner(128, 96, 1.0, 1.0, 0.7), images, seed=0)
        study.write_text(_STUDY)
        options = [f"--set={setting}" for setting in settings]
        return cost_of("train", study, "--out", Path(name, "run"), *options)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[400, 12_000])
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()
    for size in arguments.sizes:
        cost = run_at_size(size, arguments.set)
        print(f"{size} images: {cost.seconds:.0f} s, {cost.gigabytes * 1000:.0f} MB", flush=True)
