"""What a `measure` model's own report leaves out: a trivial baseline, a reference, and speed.

python -m benchmarks.scores.measure_sizes RUN/model STUDY

The baseline draws the training masks' mean for every image. The reference is a site's column
`reference_circumference_mm`, if it has one. Speed is from files to all results, for the test cases.
"""

import argparse
import csv
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import wardround
from wardround.core.progress import Silent
from wardround.core.study.reading import read_study
from wardround.imaging.tables import write_table
from wardround.tasks.measure.data import read_site
from wardround.tasks.measure.geometry.measurements import measure
from wardround.tasks.measure.metrics import dice

REFERENCE = "reference_circumference_mm"
GRID = (256, 256)


def only_mask(case):
    (mask,) = case.masks().values()
    return mask


def resized(values, size):
    return np.asarray(Image.fromarray(values.astype(np.float32)).resize(size))


def predicted(model, cases):
    """Return each case's row of results, or None, and the frames per second."""
    with tempfile.TemporaryDirectory() as name:
        (scans := Path(name) / "scans").mkdir()
        table = []
        for number, case in enumerate(cases):
            file = case.scan.path.copy(scans / f"{number}{case.scan.path.suffix}")
            table.append({"image": file.name, "pixel_mm": case.scan.shape.spacing[0]})
        write_table(scans / "cases.csv", ["image", "pixel_mm"], table)
        predict, started = wardround.predict, time.perf_counter()
        done = predict(model, scans, Path(name) / "out", progress=Silent())
        speed = len(cases) / (time.perf_counter() - started)
    rows = {row["image"]: row for row in done.results}
    return [rows.get(entry["image"]) for entry in table], speed


def references(site):
    with (site.data / "cases.csv").open(encoding="utf-8") as file:
        return {site.data.resolve() / r["image"]: r.get(REFERENCE) for r in csv.DictReader(file)}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("study", type=Path)
    arguments = parser.parse_args()
    study = read_study(arguments.study)
    data = {name: read_site(study.options, site, Silent()) for name, site in study.sites.items()}
    training = [case for name in study.training_sites for case in data[name].of("train")]
    mean = np.mean([resized(only_mask(case), GRID) for case in training], 0)
    reference = {k: v for site in study.sites.values() for k, v in references(site).items()}
    for group in (study.training_sites, sorted(data.keys() - set(study.training_sites))):
        if not (cases := [case for name in group for case in data[name].of("test")]):
            continue
        rows, speed = predicted(arguments.model, cases)
        figures = {}
        for case, row in zip(cases, rows, strict=True):
            true, spacing = only_mask(case), case.scan.shape.spacing
            guess = resized(mean, true.shape[::-1]) > 0.5
            guessed, sizes = measure(guess, spacing).values, measure(true, spacing).values
            found = {"baseline Dice": dice(guess, true), "no result": row is None}
            found["baseline length error"] = abs(guessed["length"] - sizes["length"])
            if stated := reference[case.scan.path.resolve()]:
                found["baseline against reference"] = abs(guessed["circumference"] - float(stated))
                found["mask against reference"] = abs(sizes["circumference"] - float(stated))
                if row:
                    found["model against reference"] = abs(row["circumference_mm"] - float(stated))
            for name, value in found.items():
                figures.setdefault(name, []).append(value)
        print(f"{', '.join(group)}: {len(cases)} cases, {speed:.1f} frames a second")
        for name, values in figures.items():
            print(f"  {name}: {np.mean(values):.3f}")
