"""Train every public study with this release, and write one table of their scores and costs.

    python -m benchmarks.all_scores --out DIR [NAME ...] [--studies FOLDER]

The table is DIR/scores.md. A run that DIR already has is not repeated.
"""

import argparse
import json
import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from benchmarks.run_study import RECORD

HERE = Path(__file__).parent
# Pix2Pix's whole schedule at its own size would take about a day.
_SHORT_PIX2PIX = [
    "synthesize.image_size=128",
    "federation.rounds=6",
    "federation.local_steps=16",
    "federation.validate_every=6",
]
#: Each run's study, and its settings.
RUNS = {
    "fetal-brain": ("fetal-brain", []),
    "ultrasound": ("ultrasound", []),
    "callosum": ("callosum", []),
    "head-circumference": ("head-circumference", []),
    "chest": ("chest", []),
    "chest-cases": ("chest-cases", ["privacy.min_patients=1"]),
    "head-neck": ("head-neck", []),
    "fetal-brain-paper": ("fetal-brain", ["recipe=paper"]),
    "ultrasound-paper": ("ultrasound", ["recipe=paper"]),
    "chest-paper": ("chest", ["recipe=paper"]),
    "head-neck-paper": ("head-neck", ["recipe=paper", *_SHORT_PIX2PIX]),
}
#: The metrics of each task, with their decimal places.
METRICS = {
    "detect": {"map50": 3, "map50_95": 3, "precision": 2, "recall": 2},
    "measure": {"dice": 3, "hd95_mm": 2, "length_error_mm": 2, "circumference_error_mm": 2},
    "classify": {"auc": 3, "auc_image_only": 3},
    "synthesize": {"mae": 1, "mae_cbct": 1, "mae_water": 1, "psnr": 1, "ssim": 3},
}
COLUMNS = ["Run", "Metric", "Validation", "Test", "External", "CPU-minutes", "GB", "Upload, MB"]


def rows_of(name, record):
    """Validation and test are means over the training sites. Only the first row has the costs."""
    costs = [f"{record['cpu_seconds'] / 60:.1f}", f"{record['peak_gb']:.2f}"]
    costs.append(f"{record['upload_mb']:.2f}")
    for metric, digits in METRICS[record["task"]].items():

        def figure(scores, metric=metric, digits=digits):
            return "" if scores.get(metric) is None else f"{scores[metric]:.{digits}f}"

        test = record["test"]
        external = ", ".join(f"{site} {figure(test['sites'][site])}" for site in record["external"])
        yield [name, metric, figure(record["validation"]), figure(test["mean"]), external, *costs]
        name, costs = "", [""] * len(costs)


def table_of(records):
    rows = [COLUMNS, ["---"] * len(COLUMNS)]
    rows += [row for name, record in records.items() for row in rows_of(name, record)]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def measured(name, studies, out):
    study, settings = RUNS[name]
    if not (out / name / RECORD).exists():
        command = [sys.executable, HERE / "run_study.py", studies / f"{study}.toml"]
        command += ["--out", out / name, *(word for s in settings for word in ("--set", s))]
        if subprocess.call(command, env=os.environ | {"OMP_NUM_THREADS": "1"}):
            return None
    record = json.loads((out / name / RECORD).read_text())
    if record["versions"]["wardround"] != version("wardround"):
        sys.exit(f"{out / name} is of another release. Give a new --out.")
    return record


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", choices=RUNS, help=", ".join(RUNS))
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--studies", type=Path, default=HERE / "studies")
    given = parser.parse_args()
    given.out.mkdir(parents=True, exist_ok=True)
    records = {name: measured(name, given.studies, given.out) for name in given.names or RUNS}
    table = table_of({name: record for name, record in records.items() if record})
    (given.out / "scores.md").write_text(table)
    print(table)
    if failed := [name for name, record in records.items() if not record]:
        sys.exit(f"These failed, and are not in the table: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
