"""Each class's intervals, from a site's details to the table, against textbook methods."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy import stats

from wardround.core.case_scores import scores_of_cases
from wardround.core.privacy.min_patients import SubgroupFigure
from wardround.core.statistics.score_details import details_of
from wardround.core.task import Scores
from wardround.report.results import Results
from wardround.tasks.classify.coverage import TrueLabels
from wardround.tasks.classify.metrics import roc_auc
from wardround.tasks.classify.review import ClassifyReview
from wardround.tasks.classify.task import ClassifyTask
from wardround.tasks.measure.task import MeasureTask

ALONE = "_image_only"


def ends(task, scores, patients, metric):
    details = {"a": details_of(scores, patients, 5)}
    results = Results(task, {"a": False}, {"a": scores.metrics}, details)
    values = results.cell(["a"], metric, task.class_metrics[metric.partition("/")[0]]).values
    return values["95% low"], values["95% high"]


def classified(true, chances, copies=1):
    patients = [f"p{n}" for n in range(len(true)) for _ in range(copies)]
    values, probs = (np.repeat(one, copies)[:, None] for one in (true, chances))
    metrics = TrueLabels("x", patients, values, 5).at_operating_points(probs > 0.5, ALONE)
    metrics[f"auc{ALONE}/x"] = SubgroupFigure(roc_auc(true, chances), int(true.sum()))
    cases = [SimpleNamespace(patient=patient) for patient in patients]
    review = ClassifyReview(cases, "x", values, {ALONE: probs}, 5, (), {ALONE: probs > 0.5})
    return ClassifyTask(), Scores(metrics, review=review), patients


@pytest.mark.parametrize("copies", [1, 4])
@pytest.mark.parametrize("found", [20, 36, 40])
def test_a_sensitivity_has_wilsons_interval_however_many_images_a_patient_has(found, copies):
    true, chances = (np.arange(150) < 40).astype(int), (np.arange(150) < found).astype(float)
    wilson = stats.binomtest(found, 40).proportion_ci(method="wilson")
    ours = ends(*classified(true, chances, copies), f"sensitivity{ALONE}/x")
    assert ours == pytest.approx(wilson, abs=0.015)


def test_an_auc_has_delongs_interval():
    true = (np.arange(200) < 50).astype(int)
    chances = np.random.default_rng(0).normal(true)
    wins = chances[:50, None] > chances[50:]
    error = np.sqrt(wins.mean(1).var(ddof=1) / 50 + wins.mean(0).var(ddof=1) / 150)
    ours = ends(*classified(true, chances), f"auc{ALONE}/x")
    assert ours == pytest.approx(stats.norm.interval(0.95, wins.mean(), error), abs=0.008)


def test_a_rare_structure_has_students_interval_of_its_own_patients():
    dice = np.random.default_rng(0).uniform(0.5, 0.9, 8)
    rows = [
        {"case": n, "patient": f"p{n}", "dice": 0.7, "dice/x": dice[n] if n < 8 else None}
        for n in range(60)
    ]
    scores = scores_of_cases(rows, MeasureTask.metrics, 5)
    low, high = ends(MeasureTask(), scores, [row["patient"] for row in rows], "dice/x")
    student = stats.ttest_1samp(dice, 0).confidence_interval()
    assert (low + high) / 2 == pytest.approx(dice.mean())
    assert high - low == pytest.approx(student.high - student.low, rel=0.15)


def test_nothing_of_a_rare_finding_is_in_the_details():
    true = (np.arange(40) < 3).astype(int)
    _, scores, patients = classified(true, np.random.default_rng(0).random(40))
    details = details_of(scores, patients, 5)
    assert details["class_patients"] == {} and [*details["variances"]] == [f"specificity{ALONE}/x"]
