"""Simulated chest radiographs and reports, for the demo and the tests. No real case is in them."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from wardround.imaging.tables import write_table

_SIDE = 224
# For each label: sentences that affirm it, and sentences that deny it.
_SENTENCES = {
    "Cardiomegaly": (
        ("There is cardiomegaly", "The heart is enlarged"),
        ("No cardiomegaly", "The heart is of normal size"),
    ),
    "Effusion": (
        ("There is a pleural effusion", "An effusion blunts the angle"),
        ("No effusion", "Both angles are sharp"),
    ),
    "Nodule": (
        ("There is a nodule", "A round nodule lies in the lung"),
        ("No nodule", "The lungs are clear"),
    ),
}
LABELS = tuple(_SENTENCES)


def draw_phantom(
    rng: np.random.Generator, findings: Mapping[str, bool], gain: float
) -> Image.Image:
    chest = Image.new("L", (_SIDE, _SIDE), 20)
    draw, shift = ImageDraw.Draw(chest), rng.uniform(-0.03, 0.03, 2)

    def ellipse(x: float, y: float, a: float, b: float, grey: int) -> None:
        corners = (np.array([[x - a, y - b], [x + a, y + b]]) + shift) * _SIDE
        draw.ellipse(corners.ravel().tolist(), fill=grey)

    ellipse(0.5, 0.65, 0.47, 0.62, 170)
    for x in (0.31, 0.69):
        ellipse(x, 0.5, rng.uniform(0.15, 0.17), rng.uniform(0.3, 0.34), 60)
    if findings["Effusion"]:
        ellipse(float(rng.choice([0.29, 0.71])), rng.uniform(0.8, 0.88), 0.19, 0.18, 165)
    if findings["Nodule"]:
        radius = rng.uniform(0.02, 0.04)
        x = rng.choice([0.3, 0.7]) + rng.uniform(-0.05, 0.05)
        ellipse(x, rng.uniform(0.3, 0.45), radius, radius, 150)
    ellipse(0.54, 0.64, rng.uniform(0.12, 0.16) + 0.06 * findings["Cardiomegaly"], 0.14, 200)
    ribs = 10 * np.sin(np.arange(_SIDE)[:, None] / rng.uniform(3, 4))
    shown = np.asarray(chest.filter(ImageFilter.GaussianBlur(2))) * gain + ribs
    return Image.fromarray((shown + rng.normal(0, 5, shown.shape)).clip(0, 255).astype(np.uint8))


def write_site(folder: Path, patients: int, seed: int, *, reports: bool) -> None:
    rng = np.random.default_rng(seed)
    gain, rows = rng.uniform(0.9, 1.1), []
    (folder / "images").mkdir(parents=True, exist_ok=True)
    for number in range(patients):
        findings = {label: bool(rng.random() < 0.35) for label in LABELS}
        name = f"images/phantom-{number:03}.png"
        draw_phantom(rng, findings, gain).save(folder / name, compress_level=1)
        sentences = [rng.choice(_SENTENCES[k][not present]) for k, present in findings.items()]
        report = " ".join(f"{sentence}." for sentence in sentences)
        row = {
            "image": name,
            "patient_id": f"{seed}-{number}",
            "split": ("train", "train", "train", "val", "test")[number % 5],
            "report": report if reports else "",
        }
        rows.append(row | {label: str(int(present)) for label, present in findings.items()})
    write_table(folder / "cases.csv", list(rows[0]), rows)
