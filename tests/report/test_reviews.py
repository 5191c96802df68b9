"""A draw must score as the same cases, written out that often, score with a library."""

from types import SimpleNamespace

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from wardround.core.statistics.intervals import Estimate, bootstrap
from wardround.tasks.classify.labels.columns import UNKNOWN
from wardround.tasks.classify.review import ClassifyReview
from wardround.tasks.detect.boxes import Detections
from wardround.tasks.detect.metrics import TrueBoxes, score_detections
from wardround.tasks.detect.review import DetectReview


def cases(count):
    return [SimpleNamespace(patient=f"p{n}") for n in range(count)]


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("seed", range(4))
def test_resampled_detection_scores(seed):
    rng, truths, found = np.random.default_rng(seed), [], []
    for number in range(25):
        corners = rng.uniform(0, 0.6, (rng.integers(4), 2))
        true = TrueBoxes(
            f"p{number}", rng.integers(0, 3, len(corners)), np.c_[corners, corners + 0.3]
        )
        boxes = np.r_[true.box, true.box] + rng.normal(0, 0.04, (2 * len(corners), 4))
        scores = -np.sort(-rng.random(len(boxes), np.float32))
        truths.append(true)
        found.append(Detections(np.r_[true.label, true.label], boxes.astype(np.float32), scores))
    classes = {0: "a", 1: "b", 2: "c", 3: "never seen"}
    counts = np.r_[np.ones((1, 25), int), rng.integers(0, 3, (3, 25))]
    ours = DetectReview(cases(25), found, truths, classes, np.full(9, 0.3), {}).resample(
        counts.astype(float)
    )
    for number, row in enumerate(counts):
        drawn = np.arange(25).repeat(row)
        coco = score_detections(
            [found[n] for n in drawn], [truths[n] for n in drawn], classes, np.full(9, 0.3), 1
        )
        for name, draws in ours.items():
            if coco.metrics.get(name) is not None:
                assert draws[number] == pytest.approx(coco.metrics[name], abs=1e-3)
    assert {"map50", "f1", "ap50/a", "precision/b", "recall/c"} <= ours.keys()


def test_resampled_auc_with_ties_and_unknown_labels():
    rng = np.random.default_rng(0)
    values = rng.choice([0, 1, UNKNOWN], (60, 3))
    values[:, 2] = 0
    chances = (rng.random((60, 3)) + 0.3 * values).round(1)
    counts = rng.integers(0, 3, (4, 60)).astype(float)
    ours = ClassifyReview(cases(60), "abc", values, {"": chances}, 1).resample(counts)["auc"]
    for row, value in zip(counts, ours, strict=True):
        by_label = [
            roc_auc_score(values[known, n], chances[known, n], sample_weight=row[known])
            for n in (0, 1)
            for known in [values[:, n] != UNKNOWN]
        ]
        assert value == pytest.approx(np.mean(by_label))


def test_plots_leave_out_what_rests_on_few_patients():
    values, chances = np.zeros((40, 1), int), np.r_[0.9, [0.01] * 30, [0.3] * 9][:, None]
    values[0] = 1
    (calibration,) = ClassifyReview(cases(40), "a", values, {"": chances}, 5).plots()
    assert (calibration.x, calibration.y) == ([0.01], [0.0])


def auc_of(values, chances):
    review, patients = (
        ClassifyReview(cases(len(values)), "a", values, {"": chances}, 1),
        range(len(values)),
    )
    draws = bootstrap(review.resample, [f"p{n}" for n in patients], review.decisive_patients())
    return Estimate.of("a", review.resample(np.ones((1, len(values))))["auc"][0], [*draws["auc"]])


@pytest.mark.parametrize("positives", [1, 2, 4])
def test_a_rare_finding_gives_no_false_verdicts(positives):
    rng, values = np.random.default_rng(0), (np.arange(40) < positives).astype(int)[:, None]
    leads = [
        auc_of(values, rng.random((40, 1))) - auc_of(values, rng.random((40, 1)))
        for _ in range(100)
    ]
    assert sum(abs(lead.value) > (lead.half_width({"a": 40}) or 1) for lead in leads) <= 9


@pytest.mark.filterwarnings("ignore:invalid value")
def test_a_site_with_only_negatives_has_no_interval():
    assert auc_of(np.zeros((9, 1), int), np.ones((9, 1)) / 2).half_width({"a": 9}) is None
