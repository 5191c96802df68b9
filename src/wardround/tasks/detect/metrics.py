"""COCO's average precision, and precision and recall at the model's thresholds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from faster_coco_eval import COCO, COCOeval_faster
from numpy.typing import NDArray

from wardround.core.figures import Measure, share
from wardround.core.privacy.min_patients import SubgroupFigure, reportable
from wardround.core.task import Json, Metrics, Scores
from wardround.tasks.detect.boxes import MAX_DETECTIONS, Detections, iou
from wardround.tasks.detect.thresholds import Thresholds, f1_evidence

MEASURES = {
    "map50": Measure("mAP50", at_most=1, judged=True),
    "map50_95": Measure("mAP50-95"),
    "precision": share("Precision"),
    "recall": share("Recall", among_class=True),
    "f1": Measure("F1", at_most=1),
}
CLASS_MEASURES = {
    "ap50": Measure("AP50", at_most=1, judged=True),
    "precision": MEASURES["precision"],
    "recall": MEASURES["recall"],
}
_MATCH_IOU = 0.5


@dataclass(frozen=True)
class TrueBoxes:
    patient: str
    label: NDArray[np.int64]
    box: NDArray[np.float64]


def score_detections(
    found: Sequence[Detections],
    truths: Sequence[TrueBoxes],
    classes: Mapping[int, str],
    thresholds: Thresholds,
    min_patients: int,
) -> Scores:
    """Score only `classes`: a box of a class that the site does not label is not an error."""
    # Only patients with boxes count towards the minimum, since the figures rest on them.
    if len({truth.patient for truth in truths if len(truth.label)}) < min_patients:
        return Scores({})
    labels = np.concatenate([image.label for image in found])
    scores = np.concatenate([image.score for image in found])
    hits = np.concatenate([hits_of(*pair) for pair in zip(found, truths, strict=True)])
    true_labels = np.concatenate([truth.label for truth in truths])
    counted, reported = np.isin(labels, list(classes)), scores >= thresholds[labels]

    precision = _average_precision(found, truths, classes)
    map50 = float(np.mean([by_iou[0] for by_iou in precision.values()]))
    map50_95 = float(np.mean(list(precision.values())))
    metrics: Metrics = {"map50": map50, "map50_95": map50_95}
    metrics |= _rates(hits[counted & reported], len(true_labels))
    evidence = f1_evidence(scores[counted], hits[counted], len(true_labels))
    evidence["by_class"] = {}

    patients = {n: {truth.patient for truth in truths if n in truth.label} for n in precision}
    metrics |= {f"{key}/{name}": None for key in CLASS_MEASURES for name in classes.values()}
    for number in sorted(reportable(patients, min_patients)):
        name, own, boxes = classes[number], labels == number, int((true_labels == number).sum())
        figures = _rates(hits[own & reported], boxes) | {"ap50": precision[number][0]}
        for key in CLASS_MEASURES:
            metrics[f"{key}/{name}"] = SubgroupFigure(figures[key], len(patients[number]))
        evidence["by_class"][name] = f1_evidence(scores[own], hits[own], boxes)
    # mAP50 alone saturates on easy structures, and then cannot tell rounds apart.
    return Scores(metrics, merit=(map50 + map50_95) / 2, evidence=evidence)


def _rates(hits: NDArray[np.bool_], boxes: int) -> dict[str, float]:
    """`hits` says of each reported box whether it is correct, and `boxes` counts the true ones."""
    correct, predicted = int(hits.sum()), len(hits)
    return {
        "precision": correct / predicted if predicted else 0.0,
        "recall": correct / boxes,
        "f1": 2 * correct / (predicted + boxes),
    }


def hits_of(found: Detections, truth: TrueBoxes) -> NDArray[np.bool_]:
    """COCO's matching: by falling score, each detection takes the best true box still free."""
    overlaps = iou(torch.from_numpy(found.box)[:, None], torch.from_numpy(truth.box)[None]).numpy()
    overlaps *= found.label[:, None] == truth.label[None]
    hits = np.zeros(len(overlaps), bool)
    for index in np.flatnonzero((overlaps >= _MATCH_IOU).any(1)):
        best = overlaps[index].argmax()
        if overlaps[index, best] >= _MATCH_IOU:
            hits[index] = True
            overlaps[:, best] = 0
    return hits


def _average_precision(
    found: Sequence[Detections], truths: Sequence[TrueBoxes], classes: Mapping[int, str]
) -> dict[int, NDArray[np.float64]]:
    """For each class that has a true box, its AP at IoU 0.5, 0.55, ... 0.95."""
    ids = [{"id": image_id} for image_id in range(len(truths))]

    def dataset(images: Sequence[Detections | TrueBoxes], number: int) -> COCO:
        rows: list[Json] = []
        for image_id, image in enumerate(images):
            for n in np.flatnonzero(image.label == number):
                # Scaled to pixel-like numbers, which the library's tolerances expect.
                x0, y0, x1, y1 = (1000 * edge for edge in image.box[n].tolist())
                score = float(image.score[n]) if isinstance(image, Detections) else 1.0
                row = {"id": len(rows) + 1, "image_id": image_id, "category_id": number}
                bbox = [x0, y0, x1 - x0, y1 - y0]
                rows.append(row | {"bbox": bbox, "score": score, "iscrowd": 0, "area": 1})
        return COCO({"images": ids, "categories": [{"id": number}], "annotations": rows})

    def of_class(number: int) -> NDArray[np.float64]:
        # One class at a time, without COCO's breakdown by size, takes a fraction of the memory.
        evaluation = COCOeval_faster(dataset(truths, number), dataset(found, number), "bbox")
        evaluation.params.areaRng, evaluation.params.maxDets = [[0, 2]], [MAX_DETECTIONS]
        evaluation.evaluate()
        evaluation.accumulate()
        return np.asarray(evaluation.eval["precision"][:, :, 0, 0, 0].mean(1))

    return {n: of_class(n) for n in classes if any(n in truth.label for truth in truths)}
