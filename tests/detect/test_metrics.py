import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wardround.tasks.detect.boxes import Detections
from wardround.tasks.detect.metrics import TrueBoxes, choose_threshold, score_detections

CLASSES = {0: "a", 1: "b"}
SQUARE = [0.1, 0.1, 0.3, 0.3]


def overlap(a, b):
    shared = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
    return shared / ((a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared)


def by_definition(found, truths, label, needed):
    """COCO's AP in plain loops, and each detection's score and whether it hit."""
    free = [list(map(list, truth.box[truth.label == label])) for truth in truths]
    total, outcomes = sum(map(len, free)), []
    rows = [
        (score, image, box)
        for image, one in enumerate(found)
        for score, box in zip(
            one.score[one.label == label], one.box[one.label == label], strict=True
        )
    ]
    for score, image, box in sorted(rows, key=lambda row: -row[0]):
        best = max(free[image], key=lambda true: overlap(box, true), default=None)
        hit = best is not None and overlap(box, best) >= needed
        if hit:
            free[image].remove(best)
        outcomes.append((score, hit))
    hits = np.cumsum([hit for _, hit in outcomes])
    precision, recall = hits / np.arange(1, len(hits) + 1), hits / total
    return np.mean(
        [precision[recall >= r].max(initial=0) for r in np.linspace(0, 1, 101)]
    ), outcomes


@given(st.integers(0, 10_000))
def test_metrics_equal_their_definition(seed):
    rng = np.random.default_rng(seed)
    truths, found = [], []
    for patient in range(6):
        corner = rng.uniform(0, 0.5, (3, 2))
        truth = TrueBoxes(str(patient), np.array([0, 1, patient % 2]), np.c_[corner, corner + 0.3])
        copied = rng.integers(0, 3, 5)
        boxes = (truth.box[copied] + rng.normal(0, 0.04, (5, 4))).astype(np.float32)
        truths.append(truth)
        found.append(
            Detections(truth.label[copied], boxes, np.sort(rng.random(5, np.float32))[::-1])
        )
    metrics = score_detections(found, truths, CLASSES, 0.4, 5).metrics
    table = [
        [by_definition(found, truths, c, t)[0] for c in CLASSES] for t in np.linspace(0.5, 0.95, 10)
    ]
    kept = [
        hit
        for c in CLASSES
        for score, hit in by_definition(found, truths, c, 0.5)[1]
        if score >= 0.4
    ]
    assert metrics == pytest.approx(
        {
            "map50": np.mean(table[0]),
            "map50_95": np.mean(table),
            "precision": np.mean(kept),
            "recall": sum(kept) / 18,
            "f1": 2 * sum(kept) / (len(kept) + 18),
            "ap50/a": table[0][0],
            "ap50/b": table[0][1],
        }
    )


def truth_of(patient, labels):
    return TrueBoxes(
        str(patient), np.array(labels, np.int64), np.array([SQUARE] * len(labels)).reshape(-1, 4)
    )


def finding(labels):
    return Detections(
        np.array(labels, np.int64),
        truth_of(0, labels).box.astype(np.float32),
        np.full(len(labels), 0.9, np.float32),
    )


def test_finding_nothing_scores_zero():
    metrics = score_detections(
        [finding([])] * 5, [truth_of(p, [0]) for p in range(5)], CLASSES, 0.5, 5
    ).metrics
    assert (metrics["map50"], metrics["f1"], metrics["ap50/b"]) == (0, 0, None)


def test_a_class_that_the_site_does_not_label_is_no_false_alarm():
    truths = [truth_of(patient, [1]) for patient in range(5)]
    metrics = score_detections([finding([0, 1])] * 5, truths, {1: "b"}, 0.5, 5).metrics
    assert (metrics["map50"], metrics["precision"]) == (1, 1)


def test_a_rare_class_cannot_be_worked_out_from_the_mean():
    labels = [[0, 1, 2]] + [[1, 2]] * 5 + [[2]]
    truths = [truth_of(*pair) for pair in enumerate(labels)]
    metrics = score_detections(
        [finding(x) for x in labels], truths, CLASSES | {2: "c"}, 0.5, 5
    ).metrics
    assert [metrics[f"ap50/{name}"] for name in "abc"] == [None, None, 1]


def test_many_frames_of_few_patients_give_no_figure():
    truths = [truth_of(frame % 4, [0]) for frame in range(40)] + [truth_of(9, [])]
    scores = score_detections([finding([0])] * 41, truths, CLASSES, 0.5, 5)
    assert (scores.metrics, scores.merit, scores.evidence) == ({}, None, {})


def test_the_threshold_falls_between_right_and_wrong_scores():
    boxes = np.array([SQUARE, [0.6, 0.6, 0.9, 0.9]], np.float32)
    found = [Detections(np.array([0, 0]), boxes, np.array([0.8, 0.6], np.float32))] * 5
    evidence = score_detections(
        found, [truth_of(p, [0]) for p in range(5)], CLASSES, 0.5, 5
    ).evidence
    assert choose_threshold([evidence]) == {
        "min_score": pytest.approx(0.7, abs=0.011),
        "validated": True,
    }
    assert not choose_threshold([])["validated"]
