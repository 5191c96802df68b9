"""Compare a site's boxes with the shared model's, and look for classes under the wrong name."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from wardround.core.faults import Agreement, Fault, agreement_of, explaining_mistake, misnamed
from wardround.tasks.detect.boxes import Detections, iou
from wardround.tasks.detect.metrics import TrueBoxes

type Boxes = NDArray[np.float64]

#: More images than this would cost time, and change no verdict.
MAX_IMAGES = 48
# Looser than a score's 0.5, since a young model's boxes are rough. A corner for a centre gives 1/7.
_SAME_PLACE_IOU = 0.35
# Until the model finds most boxes elsewhere, a sound site's scanner may simply be learnt later.
_LEAST_USUAL_SKILL = 0.6
# A young model draws all boxes too large or too small, which looks like a mistake in their size.
_SKILL_TO_JUDGE_SIZES = 0.5


def _halves(boxes: Boxes) -> Boxes:
    return np.tile(boxes[:, 2:] - boxes[:, :2], 2) / 2


#: For each mistake in a box's numbers, what undoes it.
_CORRECTIONS: dict[str, Callable[[Boxes], Boxes]] = {
    "give the upper left corner where the centre belongs": lambda b: b + _halves(b),
    "give the centre where the upper left corner belongs": lambda b: b - _halves(b),
    "give half the width and height": lambda b: b + _halves(b) * [-1, -1, 1, 1],
    "give twice the width and height": lambda b: b + _halves(b) * [0.5, 0.5, -0.5, -0.5],
    "count y from the bottom": lambda b: b[:, [0, 3, 2, 1]] * [1, -1, 1, -1] + [0, 1, 0, 1],
    "count x from the right": lambda b: b[:, [2, 1, 0, 3]] * [-1, 1, -1, 1] + [1, 0, 1, 0],
    "have x and y the wrong way round": lambda b: b[:, [1, 0, 3, 2]],
}


def audit(
    found: Sequence[Detections], truths: Sequence[TrueBoxes], classes: Sequence[str]
) -> Agreement | None:
    """Skill is the share of boxes that lie where the model most expects their class."""
    if not (patients := [truth.patient for truth in truths for _ in truth.label]):
        return None

    def with_boxes(change: Callable[[Boxes], Boxes]) -> tuple[Agreement, list[int]]:
        pairs = zip(found, truths, strict=True)
        taken_for = [
            n for image, truth in pairs for n in _taken_for(image, truth, change(truth.box))
        ]
        return agreement_of(
            [float(a == b) for a, b in zip(labels, taken_for, strict=True)], patients
        ), taken_for

    labels = [label for truth in truths for label in truth.label.tolist()]
    agreement, taken_for = with_boxes(lambda boxes: boxes)
    fault = misnamed(zip(labels, taken_for, patients, strict=True), classes, "boxes")
    corrected = ((mistake, with_boxes(undo)[0]) for mistake, undo in _CORRECTIONS.items())
    if not fault and (mistake := explaining_mistake(agreement, corrected)):
        advice = f"Your boxes seem to {mistake}. See how they were converted."
        fault = Fault("its boxes are given in another convention", advice)
        if "width and height" in mistake:
            agreement = replace(agreement, fault_from=_SKILL_TO_JUDGE_SIZES)
    return replace(agreement, fault=fault, least_usual=_LEAST_USUAL_SKILL)


def _taken_for(image: Detections, truth: TrueBoxes, boxes: Boxes) -> Iterator[int]:
    """For each box, its class if the model expects that there, else another that it sees, or -1."""
    overlaps = iou(torch.from_numpy(boxes)[:, None], torch.from_numpy(image.box)[None]).numpy()
    for label, is_there in zip(truth.label.tolist(), overlaps >= _SAME_PLACE_IOU, strict=True):
        expected = np.flatnonzero(image.label == label)[: (truth.label == label).sum()]
        likeliest = next(iter(image.label[is_there].tolist()), label)
        yield label if is_there[expected].any() else -1 if likeliest == label else likeliest
