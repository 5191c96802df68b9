"""Compare a site's boxes with the shared model's, and look for classes under the wrong name."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from wardround.core.faults import Agreement, Fault, agreement_of
from wardround.tasks.detect.boxes import Detections, iou
from wardround.tasks.detect.metrics import TrueBoxes

#: More images than this would cost time, and change no verdict.
MAX_IMAGES = 48
# Looser than a score's 0.5, since a young model's boxes are rough. A corner for a centre gives 1/7.
_SAME_PLACE_IOU = 0.35
_PATIENTS_FOR_A_PATTERN = 5


def audit(
    found: Sequence[Detections], truths: Sequence[TrueBoxes], classes: Sequence[str]
) -> Agreement | None:
    """Skill is the share of boxes that lie where the model most expects their class."""
    hits, patients, errors = [], [], []
    taken_for: dict[int, list[tuple[int, str]]] = defaultdict(list)
    for image, truth in zip(found, truths, strict=True):
        overlaps = iou(
            torch.from_numpy(truth.box)[:, None], torch.from_numpy(image.box)[None]
        ).numpy()
        for label, box, overlap in zip(truth.label.tolist(), truth.box, overlaps, strict=True):
            expected = np.flatnonzero(image.label == label)[: (truth.label == label).sum()]
            hits.append(float((overlap[expected] >= _SAME_PLACE_IOU).any()))
            patients.append(truth.patient)
            if len(expected):
                errors.append(_error_of(box, image.box[expected[overlap[expected].argmax()]]))
            there = image.label[overlap >= _SAME_PLACE_IOU].tolist()
            taken_for[label].append((label if hits[-1] or not there else there[0], truth.patient))
    if not hits:
        return None
    hint = _hint(*np.median(errors, 0)) if errors else ""
    return replace(agreement_of(hits, patients), fault=_misnamed(taken_for, classes), hint=hint)


def _error_of(box: np.ndarray, expected: np.ndarray) -> tuple[float, ...]:
    """How far right and down the box lies, in its own sizes, and the ratio of the two sizes."""
    size, expected_size = (np.maximum(b[2:] - b[:2], 1e-6) for b in (box, expected))
    shift = (box[:2] + box[2:] - expected[:2] - expected[2:]) / 2 / size
    return *shift, np.sqrt(size.prod() / expected_size.prod())


def _misnamed(taken_for: dict[int, list[tuple[int, str]]], classes: Sequence[str]) -> Fault | None:
    others = {}
    for label, boxes in taken_for.items():
        other, count = Counter(name for name, _ in boxes).most_common(1)[0]
        patients = {patient for name, patient in boxes if name == other}
        if other != label and 2 * count > len(boxes) and len(patients) >= _PATIENTS_FOR_A_PATTERN:
            others[label] = other
    # Neighbouring structures may be confused. A wrong name also leaves its rightful class wrong.
    misnamed = [(a, b) for a, b in sorted(others.items()) if b in others or b not in taken_for]
    if not misnamed:
        return None
    seen = ", and ".join(
        f"'{classes[a]}' lie on the others' '{classes[b]}'" for a, b in misnamed[:3]
    )
    return Fault(
        "its boxes carry other classes' names",
        f"Your boxes of {seen}. See whether the class names are in the order of their numbers.",
    )


def _hint(right: float, down: float, size: float) -> str:
    if min(abs(right), abs(down)) > 0.25 and max(abs(right), abs(down)) < 0.75 and right * down > 0:
        return (
            "Your boxes lie about half their size from where the other sites draw them. YOLO gives "
            "a box's centre, and COCO its upper left corner: see which yours give."
        )
    if not 0.7 < size < 1.4:
        return f"Your boxes are {size:.1f} times the size of the other sites'. See how it is given."
    return ""
