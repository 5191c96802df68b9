"""How many true boxes a `detect` model finds when a site's scans are turned, or on a dual screen.

python -m benchmarks.scores.detect_poses RUN/model SITE [--split val]
"""

import argparse
import math
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import wardround
from wardround.core.progress import Silent
from wardround.tasks.detect.boxes import iou, transformed
from wardround.tasks.detect.data import read_site
from wardround.tasks.detect.options import DetectOptions, DetectSite

ANGLES = (0, 30, -30, 45, 90, 180)


def turned(image, boxes, degrees):
    """Turn a scan on a canvas that holds all of it. Boxes are in pixels."""
    picture = image.rotate(degrees, Image.Resampling.BICUBIC, expand=True)
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    matrix = np.array([[cos, sin], [-sin, cos]])
    return picture, transformed(boxes, matrix, (picture.size - matrix @ image.size) / 2)


def dual(image, boxes):
    """Show a scan twice, at half its size, on a screen of the same size."""
    picture, top = Image.new("L", image.size), image.height // 4
    corners = [(0, top), (image.width // 2, top)]
    for corner in corners:
        picture.paste(image.reduce(2), corner)
    return picture, np.vstack([boxes / 2 + corner * 2 for corner in corners])


def row(model, cases, change):
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name, "in")).mkdir()
        truths = {}
        for number, case in enumerate(cases):
            image = Image.open(case.scan.path).convert("L")
            boxes = np.array([box[1:] for box in case.boxes]).reshape(-1, 4) * (image.size * 2)
            picture, boxes = change(image, boxes)
            picture.save(folder / f"{number}.png", compress_level=1)
            labels = [box.label for box in case.boxes] * 2
            truths[f"{number}.png"] = list(zip(labels, boxes, strict=False))
        started = time.perf_counter()
        done = wardround.predict(model, folder, Path(name, "out"), progress=Silent())
        seconds = time.perf_counter() - started
        moved = len(cases) - Path(name, "out/inputs.csv").read_text().count("upright")
    found = sum(
        any(
            (result["file"], result["label"]) == (file, label)
            and iou(torch.tensor(result["box"]), torch.tensor(box)) >= 0.5
            for result in done.results
        )
        for file, truth in truths.items()
        for label, box in truth
    )
    recall = found / sum(map(len, truths.values()))
    flagged = len({*done.without_result, *done.unfamiliar})
    return f"{len(done.results)} | {recall:.3f} | {moved} | {flagged} | {len(cases) / seconds:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("site", type=Path)
    parser.add_argument("--split", help="By default, all of the site's scans")
    given = parser.parse_args()
    data = read_site(DetectOptions(), DetectSite(data=given.site), Silent())
    cases = data.of(given.split) if given.split else data.cases
    print(f"| {len(cases)} scans | Boxes | Recall | Turned or halved | Flagged | Scans a second |")
    for degrees in ANGLES:
        figures = row(given.model, cases, lambda *scan, degrees=degrees: turned(*scan, degrees))
        print(f"| {degrees}° | {figures} |", flush=True)
    print(f"| Dual screen | {row(given.model, cases, dual)} |")


if __name__ == "__main__":
    main()
