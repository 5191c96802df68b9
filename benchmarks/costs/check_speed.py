"""Time and memory of `wardround check` on one site of growing size.

Each scan is a simulated JPEG: a random blend and crop of two from a folder of real ones, or of two
phantoms. It has eight boxes, or eight labels and a report of 300 characters. It has no patient id,
so that the search for lookalikes runs too.
Targets: 200 scans a second on two cores, and ten times the data in ten times the time and no more
memory.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.support.timing import cost_of
from wardround.tasks.detect.phantom import SCANNERS, draw_phantom

SIZE, BOXES = (448, 320), 8


def write_site(folder, originals, count):
    rng = np.random.default_rng(count)
    for part in ("images", "labels"):
        (folder / part).mkdir(parents=True)
    (folder / "data.yaml").write_text(f"names: {[f'class {n}' for n in range(BOXES)]}")
    table = [",".join(["image", "report", *(f"class {n}" for n in range(BOXES))])]
    for number in range(count):
        first, second = (originals[n] for n in rng.choice(len(originals), 2, replace=False))
        crop = (*rng.uniform(0, 60, 2), *(SIZE - rng.uniform(0, 60, 2)))
        scan = Image.blend(first, second, rng.uniform(0.2, 0.8)).resize(SIZE, box=crop)
        scan.save(folder / f"images/scan-{number:06}.jpg", quality=90)
        rows = (
            f"{n} {' '.join(f'{v:.6f}' for v in rng.uniform(0.1, 0.6, 4))}" for n in range(BOXES)
        )
        (folder / f"labels/scan-{number:06}.txt").write_text("\n".join(rows))
        cells = [f"images/scan-{number:06}.jpg", rng.bytes(150).hex(), *rng.integers(0, 2, BOXES)]
        table.append(",".join(map(str, cells)))
    return "\n".join(table)


def measure(folder, count, task):
    study = folder / f"{count}.toml"
    study.write_text(f'task = "{task}"\nsites.one.data = "{count}"\n')
    cost = cost_of("check", study, "--out", folder / "out")
    print(f"{task}, {count} scans: {cost}, {count / cost.seconds:.0f} a second", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scans", type=Path, help="a folder of real JPEG scans to blend")
    parser.add_argument("--sizes", type=int, nargs="+", default=[2000, 20000])
    arguments = parser.parse_args()
    rng = np.random.default_rng(0)
    if arguments.scans:
        originals = map(Image.open, sorted(arguments.scans.rglob("*.jpg"))[::3])
    else:
        originals = (draw_phantom(rng, SCANNERS["north"])[0] for _ in range(200))
    originals = [original.convert("L").resize(SIZE) for original in originals]
    with tempfile.TemporaryDirectory() as name:
        for size in arguments.sizes:
            table = write_site(Path(name, str(size)), originals, size)
            measure(Path(name), size, "detect")
            Path(name, str(size), "cases.csv").write_text(table)
            measure(Path(name), size, "classify")
