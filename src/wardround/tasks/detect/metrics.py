"""COCO's average precision, the counts at a threshold, and the choice of that threshold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from faster_coco_eval import COCO, COCOeval_faster
from numpy.typing import NDArray

from wardround.core.figures import Measure
from wardround.core.privacy.min_patients import SubgroupFigure, reportable
from wardround.core.task import Json, Metrics, Scores
from wardround.tasks.detect.boxes import Detections, iou

MEASURES = {
    "map50": Measure("mAP50", at_most=1, judged=True),
    "map50_95": Measure("mAP50-95"),
    "precision": Measure("Precision"),
    "recall": Measure("Recall"),
    "f1": Measure("F1"),
}
THRESHOLDS = np.arange(2, 96) / 100
# The threshold for a study in which no site may report on its validation data.
UNVALIDATED_THRESHOLD = 0.3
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
    min_score: float,
    min_patients: int,
) -> Scores:
    """Score only `classes`: a box of a class that the site does not label is not an error."""
    counted = np.concatenate([np.isin(image.label, list(classes)) for image in found])
    scores = np.concatenate([image.score for image in found])[counted]
    hits = np.concatenate([hits_of(*pair) for pair in zip(found, truths, strict=True)])[counted]
    boxes = sum(len(truth.label) for truth in truths)
    # Only patients with boxes count towards the minimum, since the figures rest on them.
    if len({truth.patient for truth in truths if len(truth.label)}) < min_patients:
        return Scores({})

    correct, predicted = int(hits[scores >= min_score].sum()), int((scores >= min_score).sum())
    precision = _average_precision(found, truths, classes)
    map50 = float(np.mean([by_iou[0] for by_iou in precision.values()]))
    map50_95 = float(np.mean(list(precision.values())))
    metrics: Metrics = {
        "map50": map50,
        "map50_95": map50_95,
        "precision": correct / predicted if predicted else 0.0,
        "recall": correct / boxes,
        "f1": 2 * correct / (predicted + boxes),
    }
    patients = {n: {truth.patient for truth in truths if n in truth.label} for n in precision}
    shown = reportable(patients, min_patients)
    for number, name in classes.items():
        metrics[f"ap50/{name}"] = (
            SubgroupFigure(precision[number][0], len(patients[number])) if number in shown else None
        )
    f1 = [2 * hits[scores >= t].sum() / ((scores >= t).sum() + boxes) for t in THRESHOLDS]
    evidence = {"boxes": boxes, "f1": np.round(f1, 3).tolist()}
    # mAP50 alone saturates on easy structures, and then cannot tell rounds apart.
    return Scores(metrics, merit=(map50 + map50_95) / 2, evidence=evidence)


def choose_threshold(evidence: Sequence[Json]) -> Json:
    if not evidence:
        return {"min_score": UNVALIDATED_THRESHOLD, "validated": False}
    f1 = np.average([site["f1"] for site in evidence], 0, [site["boxes"] for site in evidence])
    if f1.max() == 0:
        return choose_threshold([])
    # Take the middle of the near-best range, since with few cases the very best is mostly luck.
    near_best = THRESHOLDS[f1 >= 0.99 * f1.max()]
    return {"min_score": float(near_best[len(near_best) // 2]), "validated": True}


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

    def dataset(images: Sequence[Detections | TrueBoxes]) -> COCO:
        rows: list[Json] = []
        for image_id, image in enumerate(images):
            for n, (label, box) in enumerate(zip(image.label, image.box.tolist(), strict=True)):
                # Scaled to pixel-like numbers, which the library's tolerances expect.
                x0, y0, x1, y1 = (1000 * edge for edge in box)
                score = float(image.score[n]) if isinstance(image, Detections) else 1.0
                row = {"id": len(rows) + 1, "image_id": image_id, "category_id": int(label)}
                bbox = [x0, y0, x1 - x0, y1 - y0]
                rows.append(row | {"bbox": bbox, "score": score, "iscrowd": 0, "area": 1})
        ids = [{"id": image_id} for image_id in range(len(images))]
        categories = [{"id": number} for number in classes]
        return COCO({"images": ids, "categories": categories, "annotations": rows})

    evaluation = COCOeval_faster(dataset(truths), dataset(found), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    by_class = evaluation.eval["precision"][:, :, :, 0, -1].mean(1).T
    numbers = map(int, evaluation.params.catIds)
    return {number: ap for number, ap in zip(numbers, by_class, strict=True) if ap[0] >= 0}
