"""Time and memory of `classify` at one site of growing size.

The radiographs and reports are simulated. To keep this short, the sizes are run at 56 pixels:
the encoder's work is the same for each image, and the rest is what might grow.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.support.timing import cost_of
from wardround.tasks.classify.phantom import write_site


def run_at_size(folder, cases):
    write_site(folder / str(cases), cases, seed=0, reports=True)
    study = folder / f"{cases}.toml"
    study.write_text(f'task = "classify"\nclassify.image_size = 56\nsites.one.data = "{cases}"\n')
    print(f"{cases} images:", cost_of("train", study, "--out", folder / f"run-{cases}"), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", type=int, nargs="+", default=[1529, 15290])
    with tempfile.TemporaryDirectory() as name:
        for size in parser.parse_args().sizes:
            run_at_size(Path(name), size)
