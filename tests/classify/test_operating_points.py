import csv

import numpy as np
import pytest
import torch
from sklearn.metrics import recall_score, roc_curve

import wardround
from wardround.tasks.classify.conformal import GRID, Limits, Scale, choose_limits
from wardround.tasks.classify.coverage import TrueLabels
from wardround.tasks.classify.operating_points import OperatingPoints, choose_points
from wardround.tasks.classify.phantom import LABELS


def calibrated(labels, values, logits, sites=3):
    evidence = [
        TrueLabels(labels, rows, values[rows], 5).evidence(logits[rows], logits[rows], rows < 0)
        for rows in np.array_split(np.arange(len(values)), sites)
    ]
    calibration = choose_limits(evidence) | choose_points(evidence)
    scale = Scale(torch.zeros(len(labels)), torch.ones(2, 1))
    points = OperatingPoints(calibration, labels)
    rule = points.added_to(Limits(calibration, labels, 0.1).rule(scale), scale)
    return rule, list(points.rows(rule, reads_reports=True))


def test_the_point_is_where_scikit_learns_roc_curve_is_balanced():
    rng = np.random.default_rng(0)
    values = (rng.random((600, 1)) < 0.3).astype(int)
    logits = np.round((rng.normal(size=values.shape) + 1.5 * values - 2) * 5) / 5 + 0.03
    rule, (row, with_report) = calibrated("a", values, logits)
    false_rate, true_rate, _ = roc_curve(values, logits, drop_intermediate=False)
    worse = min(row["sensitivity"], row["specificity"])
    assert worse == pytest.approx(np.minimum(true_rate, 1 - false_rate).max(), abs=1e-3)
    called = rule.positives(torch.tensor(logits), torch.zeros(600, dtype=torch.bool))
    assert row["sensitivity"] == pytest.approx(recall_score(values, called), abs=1e-3)
    assert (row["measured_on"], with_report["measured_on"]) == ("this label", None)
    assert np.array_equal(GRID, -GRID[::-1])


def test_a_rare_label_takes_the_shared_point_and_no_answer_goes_against_it():
    values = np.zeros((90, 2), int)
    values[::2, 0] = values[:2, 1] = 1
    rule, rows = calibrated("ab", values, values * 4.0 - 7)
    assert rows[1]["measured_on"] == "all labels together"
    assert -7 < rule.positive_above[0, 1] < -3
    assert (rule.absent_below <= rule.positive_above).all()
    assert (rule.positive_above <= rule.present_above).all()


@pytest.mark.parametrize(("reports", "ending"), [(True, ""), (False, "_image_only")])
def test_predict_the_metrics_and_the_card_agree(
    classify_run, chest_study, tmp_path, reports, ending
):
    site, scores = chest_study.parent / "unseen", classify_run.metrics["sites"]["unseen"]
    found = wardround.predict(classify_run.model, site, tmp_path, reports=reports).results
    truth, points = (
        list(csv.DictReader(file.read_text().splitlines()))
        for file in (site / "cases.csv", tmp_path / "operating_points.csv")
    )
    thresholds = {p["label"]: p["threshold"] for p in points if p["report_used"] == str(reports)}
    card = (classify_run.model / "README.md").read_text().partition("scores, at unseen")[2]
    for label in LABELS:
        called = [row[f"positive/{label}"] for row in found]
        assert called == [row[label] > float(thresholds[label]) for row in found]
        (line,) = (line for line in card.splitlines() if line.startswith(f"| {label}"))
        for name, answer in (("sensitivity", True), ("specificity", False)):
            figure = scores[f"{name}{ending}/{label}"]
            expected = recall_score([row[label] == "1" for row in truth], called, pos_label=answer)
            assert figure == pytest.approx(expected, abs=0.06)
            assert f" {figure:.2f} " in line
