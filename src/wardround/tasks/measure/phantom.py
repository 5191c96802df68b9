"""Sites of simulated fetal heads with masks, for the demo and the tests."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from wardround.imaging.fetal_phantom import CLASSES, Scanner, draw_head

# A head of 170 pixels from top to bottom then measures 60 mm, as in the second trimester.
PIXEL_MM = 0.35


def write_site(folder: Path, scanner: Scanner, patients: int, seed: int) -> None:
    rng = np.random.default_rng(seed)
    for part in ("images", "masks"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    table = ["image,patient_id,split,pixel_mm"]
    for number in range(patients):
        image, outlines = draw_head(rng, scanner)
        mask, name = Image.new("L", image.size), f"phantom-{number:03}.png"
        for label, points in enumerate(outlines, 1):
            ImageDraw.Draw(mask).polygon(points.ravel().tolist(), fill=label)
        image.save(folder / "images" / name)
        mask.save(folder / "masks" / name)
        split = ("train", "train", "train", "val", "test")[number % 5]
        table.append(f"images/{name},{seed}-{number},{split},{PIXEL_MM}")
    (folder / "cases.csv").write_text("\n".join(table) + "\n")
    (folder / "classes.txt").write_text("\n".join(CLASSES) + "\n")
