"""Time and memory of `wardround check` on input at or past a stated limit. All of it is simulated.

Target: each is read or refused within 30 s and 1 GB, start-up included.
"""

import json
import os
import tempfile
from pathlib import Path

import numpy as np
import openpyxl
from PIL import Image

from benchmarks.support.timing import cost_of_call, heading, row

IMAGES, BOXES = 200, 5_000_000


def label_columns(count):
    def write(site):
        rng = np.random.default_rng(0)
        lines = [["image", *(f"finding {n}" for n in range(count))]]
        lines += [[f"{n}.png", *rng.integers(0, 2, count)] for n in range(IMAGES)]
        (site / "cases.csv").write_text("\n".join(",".join(map(str, line)) for line in lines))

    return write


def wide_workbook(site):
    sheet = (book := openpyxl.Workbook()).active
    sheet.append(["image", "edema"])
    for number in range(IMAGES):
        sheet.append([f"{number}.png", number % 2])
    for line in range(1, 5000):
        sheet.cell(line, 16_384).font = openpyxl.styles.Font(bold=True)
    book.save(site / "cases.xlsx")


def yolo(site, boxes=1):
    (site / "classes.txt").write_text("x")
    (site / "0.txt").write_text("0 0.5 0.5 0.1 0.1\n" * boxes)


def coco(site):
    box = json.dumps({"image_id": 1, "category_id": 1, "bbox": [1, 1, 9, 9]})
    rest = '"images": [{"id": 1, "file_name": "0.png"}], "categories": [{"id": 1, "name": "x"}]'
    (site / "labels.json").write_text(f'{{"annotations": [{",".join([box] * BOXES)}], {rest}}}')


def nested_aliases(site):
    yolo(site)
    levels = "".join(f"l{n + 1}: &l{n + 1} [{f'*l{n}, ' * 9}]\n" for n in range(12))
    (site / "data.yaml").write_text(f"l0: &l0 [a]\n{levels}train: *l12\nnames: [x]\n")


def pipe(site):
    yolo(site)
    os.mkfifo(site / "x.png")


CASES = {
    "One label column": ("classify", label_columns(1)),
    "1,000 label columns": ("classify", label_columns(1000)),
    "4,000 label columns": ("classify", label_columns(4000)),
    "A workbook formatted to its last column": ("classify", wide_workbook),
    "5 million boxes in a YOLO file": ("detect", lambda site: yolo(site, BOXES)),
    "5 million boxes in a COCO file": ("detect", coco),
    "Nested aliases in data.yaml": ("detect", nested_aliases),
    "A pipe named x.png": ("detect", pipe),
}


def verdict(study):
    import wardround

    return "Refused" if wardround.check(study, Path(study).with_name("out")).problems else "Read"


if __name__ == "__main__":
    heading("Input", "Result", "Cost")
    for title, (task, write) in CASES.items():
        with tempfile.TemporaryDirectory() as name:
            (site := Path(name, "site")).mkdir()
            for number in range(IMAGES):
                noise = np.random.default_rng(number).integers(0, 255, (32, 32), np.uint8)
                Image.fromarray(noise).save(site / f"{number}.png")
            write(site)
            (study := Path(name, "study.toml")).write_text(
                f'task = "{task}"\nsites.a.data = "site"'
            )
            cost = cost_of_call("costs.limits", "verdict", study)
            row(title, cost.said, cost)
