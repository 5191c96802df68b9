"""Detect in new images, and write detections.json and an overlay for each."""

import colorsys
from collections.abc import Mapping, Sequence
from pathlib import Path

from PIL import Image, ImageDraw, ImageFont

from wardround.core.errors import InputError
from wardround.core.files import make_folder, write_json
from wardround.core.progress import Progress
from wardround.core.task import Json, Predictions
from wardround.imaging.images import OVERLAY_SUFFIX, list_scans, read_image
from wardround.tasks.detect.boxes import Found
from wardround.tasks.detect.model import Detector

_BATCH = 16
# A batch also ends at this many pixels, since its images are held at full size for the overlays.
_BATCH_PIXELS = 64_000_000
_LEGEND_WIDTH_IN_LETTERS = 14


def predict_files(
    detector: Detector,
    classes: Sequence[str],
    min_score: float,
    source: Path,
    out: Path,
    progress: Progress,
) -> Predictions:
    files = list_scans(source)
    make_folder(out)
    detector.absorb_adapters()
    results: list[Json] = []
    problems = []
    batch: dict[str, Image.Image] = {}
    with progress.bar("Detecting", len(files)) as advance:
        for done, (name, path) in enumerate(files.items(), 1):
            try:
                batch[name] = read_image(path)
            except InputError as error:
                problems.append(str(error))
            pixels = sum(image.width * image.height for image in batch.values())
            if len(batch) == _BATCH or pixels >= _BATCH_PIXELS or done == len(files):
                results += _detect(detector, batch, classes, min_score, out / "overlays")
                batch.clear()
            advance(1)
    write_json(out / "detections.json", results)
    return Predictions(out / "detections.json", len(files) - len(problems), results, problems)


def _detect(
    detector: Detector,
    images: Mapping[str, Image.Image],
    classes: Sequence[str],
    min_score: float,
    overlays: Path,
) -> list[Json]:
    results = []
    found = detector.find([detector.view(image) for image in images.values()])
    for (name, image), boxes in zip(images.items(), found, strict=True):
        detections = _detections(name, image, boxes, classes, min_score)
        picture = overlays / f"{name}{OVERLAY_SUFFIX}"
        make_folder(picture.parent)
        _overlay(image, detections, classes).save(picture, compress_level=1)
        results += detections
    return results


def _detections(
    name: str, image: Image.Image, found: Found, classes: Sequence[str], min_score: float
) -> list[Json]:
    boxes = (found.box.astype(float) * (image.size * 2)).round(2).tolist()
    return [
        {"file": name, "frame": 0, "label": classes[label], "score": round(score, 4), "box": box}
        for label, score, box in zip(found.label, found.score.tolist(), boxes, strict=True)
        if score >= min_score
    ]


def _overlay(image: Image.Image, detections: Sequence[Json], classes: Sequence[str]) -> Image.Image:
    """Names stand in a legend beside the scan, since they would hide small structures."""
    letter = max(12, max(image.size) // 45)
    font = ImageFont.load_default(letter)
    legend_width = letter * _LEGEND_WIDTH_IN_LETTERS
    picture = Image.new("RGB", (image.width + legend_width, image.height), (24, 24, 24))
    picture.paste(image)
    draw = ImageDraw.Draw(picture)
    left = image.width + letter // 2
    if not detections:
        draw.text((left, letter // 2), "nothing found", "silver", font)
    for row, detection in enumerate(detections):
        colour = _colour(classes.index(detection["label"]), len(classes))
        draw.rectangle(detection["box"], outline=colour, width=max(1, letter // 10))
        text = f"{detection['score']:.2f}  {detection['label']}"
        draw.text((left, letter // 2 + row * letter * 1.4), text, colour, font)
    return picture


def _colour(number: int, count: int) -> tuple[int, ...]:
    # Neighbours in the list are often neighbours in the body, so they get distant hues.
    half = (count + 1) // 2
    hue = (number // 2 + half * (number % 2)) / count
    return tuple(round(255 * part) for part in colorsys.hsv_to_rgb(hue + 0.15, 0.7, 1))
