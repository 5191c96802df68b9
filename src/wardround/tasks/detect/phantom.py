"""Sites of simulated fetal heads with YOLO boxes, for the demo and the tests."""

from pathlib import Path

import numpy as np
from PIL import Image

from wardround.imaging.fetal_phantom import CLASSES, Scanner, draw_head
from wardround.imaging.fetal_phantom import SCANNERS as SCANNERS


def draw_phantom(rng: np.random.Generator, scanner: Scanner) -> tuple[Image.Image, list[str]]:
    """Draw an image and its YOLO rows."""
    image, outlines = draw_head(rng, scanner)
    rows = []
    for number, points in enumerate(outlines):
        low, high = ((corner / image.size).clip(0, 1) for corner in (points.min(0), points.max(0)))
        box = " ".join(f"{value:.5f}" for value in (*(low + high) / 2, *(high - low)))
        rows.append(f"{number} {box}")
    return image, rows


def write_site(folder: Path, scanner: Scanner, patients: int, seed: int) -> None:
    rng = np.random.default_rng(seed)
    for part in ("images", "labels"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    table = ["image,patient_id,split"]
    for number in range(patients):
        image, rows = draw_phantom(rng, scanner)
        name = f"phantom-{number:03}"
        image.save(folder / "images" / f"{name}.png")
        (folder / "labels" / f"{name}.txt").write_text("".join(f"{row}\n" for row in rows))
        split = ("train", "train", "train", "val", "test")[number % 5]
        table.append(f"images/{name}.png,{seed}-{number},{split}")
    (folder / "cases.csv").write_text("\n".join(table) + "\n")
    (folder / "data.yaml").write_text(f"names: [{', '.join(CLASSES)}]\n")
