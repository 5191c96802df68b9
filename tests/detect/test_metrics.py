import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wardround.tasks.detect.boxes import Detections
from wardround.tasks.detect.metrics import TrueBoxes, score_detections
from wardround.tasks.detect.thresholds import choose_thresholds, thresholds_of

CLASSES = {0: "a", 1: "b"}
HALF = np.full(3, 0.5)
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
    metrics = score_detections(found, truths, CLASSES, np.array([0.4, 0.2]), 5).metrics
    table = [
        [by_definition(found, truths, c, t)[0] for c in CLASSES] for t in np.linspace(0.5, 0.95, 10)
    ]
    a, b = (
        [hit for score, hit in by_definition(found, truths, c, 0.5)[1] if score >= threshold]
        for c, threshold in enumerate((0.4, 0.2))
    )
    kept, true_a = a + b, sum((truth.label == 0).sum() for truth in truths)
    assert metrics == pytest.approx(
        {
            "map50": np.mean(table[0]),
            "map50_95": np.mean(table),
            "precision": np.mean(kept),
            "recall": sum(kept) / 18,
            "f1": 2 * sum(kept) / (len(kept) + 18),
            "precision/a": np.mean(a or [0]),
            "precision/b": np.mean(b or [0]),
            "recall/a": sum(a) / true_a,
            "recall/b": sum(b) / (18 - true_a),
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
        [finding([])] * 5, [truth_of(p, [0]) for p in range(5)], CLASSES, HALF, 5
    ).metrics
    assert (metrics["map50"], metrics["f1"], metrics["ap50/b"]) == (0, 0, None)


def test_a_class_that_the_site_does_not_label_is_no_false_alarm():
    truths = [truth_of(patient, [1]) for patient in range(5)]
    metrics = score_detections([finding([0, 1])] * 5, truths, {1: "b"}, HALF, 5).metrics
    assert (metrics["map50"], metrics["precision"]) == (1, 1)


def test_a_rare_class_cannot_be_worked_out_from_the_mean():
    labels = [[0, 1, 2]] + [[1, 2]] * 5 + [[2]]
    truths = [truth_of(*pair) for pair in enumerate(labels)]
    metrics = score_detections(
        [finding(x) for x in labels], truths, CLASSES | {2: "c"}, HALF, 5
    ).metrics
    assert [metrics[f"ap50/{name}"] for name in "abc"] == [None, None, 1]


def test_many_frames_of_few_patients_give_no_figure():
    truths = [truth_of(frame % 4, [0]) for frame in range(40)] + [truth_of(9, [])]
    scores = score_detections([finding([0])] * 41, truths, CLASSES, HALF, 5)
    assert (scores.metrics, scores.merit, scores.evidence) == ({}, None, {})


def test_each_class_gets_a_threshold_between_its_right_and_wrong_scores():
    boxes = np.array([SQUARE, [0.6, 0.6, 0.9, 0.9]] * 2, np.float32)
    scores = np.array([0.8, 0.6, 0.3, 0.1], np.float32)
    found = [Detections(np.array([0, 0, 1, 1]), boxes, scores)] * 5
    truths = [truth_of(patient, [0, 1]) for patient in range(5)]
    calibration = choose_thresholds([score_detections(found, truths, CLASSES, HALF, 5).evidence])
    a, b, unseen = thresholds_of(calibration, "abc")
    assert (0.6 < a < 0.7, 0.1 < b < 0.2, unseen) == (True, True, calibration["min_score"])
    assert calibration["validated"]
    assert not choose_thresholds([])["validated"]


def test_a_rare_class_gives_no_evidence_for_a_threshold():
    labels = [[0, 1, 2]] + [[1, 2]] * 5 + [[2]]
    truths = [truth_of(*pair) for pair in enumerate(labels)]
    scores = score_detections([finding(x) for x in labels], truths, CLASSES | {2: "c"}, HALF, 5)
    assert list(scores.evidence["by_class"]) == ["c"]
    assert [scores.metrics[f"recall/{name}"] for name in "abc"] == [None, None, 1]
