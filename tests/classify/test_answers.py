import csv
import json
import math

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import norm
from typer.testing import CliRunner

import wardround
from wardround.cli.commands import app
from wardround.tasks.classify.conformal import GRID, IMAGE_ONLY, Limits, Scale, choose_limits
from wardround.tasks.classify.coverage import TrueLabels
from wardround.tasks.classify.phantom import LABELS

PLAIN = Scale(torch.zeros(1), torch.ones(2, 1))


def evidence(labels, patients, values, logits, min_patients=1):
    truth = TrueLabels(labels, patients, values, min_patients)
    return truth.evidence(logits, logits, np.zeros(len(values), bool))


def rule_of(sites, labels, rate):
    return Limits(choose_limits(sites), labels, rate).rule(PLAIN)


@pytest.mark.parametrize("sizes", [(9,), (8,), (40, 7, 23), (10, 10, 6), (200, 1)])
@pytest.mark.parametrize("rate", [0.05, 0.1, 0.2])
def test_the_limit_is_the_pooled_patients_order_statistic(sizes, rate):
    rng = np.random.default_rng(sum(sizes))
    logits = [rng.choice(GRID[GRID < 0], (n, 1)) for n in sizes]
    sites = [evidence("a", range(len(own)), np.ones_like(own), own) for own in logits]
    rank = math.ceil(round((1 - rate) * (sum(sizes) + 1), 9))
    nonconformity = [*sorted(-np.concatenate(logits)[:, 0]), math.inf]
    assert float(rule_of(sites, "a", rate).absent_below[0]) == pytest.approx(
        -nonconformity[rank - 1]
    )


def test_the_error_rate_holds_with_many_small_sites_that_differ():
    """A limit's true error is known here: the sites' normal distributions, weighted by size."""
    rng, sizes, means = np.random.default_rng(0), np.arange(6, 14), np.linspace(-3, 1, 8)
    errors = []
    for _ in range(400):
        logits = (rng.normal(mean, 1, (n, 1)) for n, mean in zip(sizes, means, strict=True))
        sites = [evidence("a", range(len(own)), np.ones_like(own), own) for own in logits]
        limit = float(rule_of(sites, "a", 0.1).absent_below[0])
        errors.append(np.average(norm.cdf(limit, means), weights=sizes))
    assert 0.07 < np.mean(errors) <= 0.1


@pytest.mark.parametrize("prevalences", [(0.3,), (0.5, 0.1, 0.02)])
def test_the_error_rate_holds_by_patient_in_simulation(prevalences):
    """Sites differ, and the patients with many images are the easy ones."""
    rng, labels = np.random.default_rng(0), "abc"[: len(prevalences)]

    def site(patients, skill):
        easy = rng.random(patients) < 0.3
        values = (rng.random((patients, len(labels))) < prevalences).astype(int)
        logits = rng.normal(size=values.shape) + (2 * values - 1) * (skill + 3 * easy[:, None]) - 1
        return np.arange(patients), values, logits, np.where(easy, 20, 1)

    missed, skills = [], (0, 0.5, 1)
    for _ in range(150):
        drawn = (site(200, skill) for skill in skills)
        sites = [evidence(labels, *(x.repeat(n, 0) for x in own), 5) for *own, n in drawn]
        rule = rule_of(sites, labels, 0.1)
        for skill in skills:
            _, values, logits, _ = site(300, skill)
            none = torch.zeros(300, dtype=torch.bool)
            answers = rule.answers(torch.tensor(logits), none, torch.zeros(300, 1), none)
            wrong = (answers.numpy() == 0) & (values == 1)
            ill = values.any(1)
            missed.append(np.mean(wrong.sum(1)[ill] / values.sum(1)[ill]))
    assert 0.055 < np.mean(missed) <= 0.1


def test_a_site_counts_no_group_of_few_patients():
    values = np.zeros((40, 3), int)
    values[:20, 0] = values[:8, 1] = values[:4, 2] = 1
    patients, logits = np.arange(40) // 2, np.zeros(values.shape)
    truth = TrueLabels("abc", patients, values, 5)
    sent = truth.evidence(logits, logits, np.arange(40) < 8)["answers"]
    assert {entry["group"][0] for entry in sent} == {IMAGE_ONLY}
    # The count over all labels, less that of a, would tell of the four patients with b or c.
    assert [(e["group"][2], e["patients"]) for e in sent if e["group"][1] == "present"] == [
        ("", 10)
    ]
    assert truth.coverage(values, "")["coverage/present/c"] is None


def test_with_too_few_patients_it_is_unsure_and_says_so():
    values = np.array([[1]] * 8 + [[0]] * 30)
    sites = [evidence("a", range(38), values, values * 8.0 - 4)]
    limits, none = Limits(choose_limits(sites), "a", 0.1), torch.zeros(2, dtype=torch.bool)
    logits = torch.tensor([[-9.0], [9.0]])
    answers = limits.rule(PLAIN).answers(logits, none, torch.zeros(2, 1), none)
    assert answers.tolist() == [[2], [1]]
    sentence, lacks_answers = limits.in_one_sentence([IMAGE_ONLY])
    assert lacks_answers and "never answers absent" in sentence and sentence.count(".") == 1
    (gap,) = limits.gaps(IMAGE_ONLY)
    assert "never answers absent" in gap and "on 8 with a finding present" in gap
    assert "needs at least 9" in gap


def test_a_label_of_few_patients_does_not_drag_its_limit_down():
    values = np.ones((100, 2), int)
    values[12:, 1] = 0
    logits = np.linspace(-3, 0, 100)[:, None].repeat(2, 1)
    limits = Limits(choose_limits([evidence("ab", range(100), values, logits)]), "ab", 0.1)
    assert limits.rule(PLAIN).absent_below[0].tolist() == pytest.approx([-2.8, -2.8])
    assert "to promise it for b alone" in limits.gaps(IMAGE_ONLY)[0]


def rows_of(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(("reports", "ending"), [(True, ""), (False, "_image_only")])
def test_predictions_give_the_runs_coverage(classify_run, chest_study, tmp_path, reports, ending):
    site = chest_study.parent / "unseen"
    found = rows_of(wardround.predict(classify_run.model, site, tmp_path, reports=reports).file)
    answers = np.array([[row[f"answer/{label}"] for label in LABELS] for row in found])
    present = np.array([[row[k] == "1" for k in LABELS] for row in rows_of(site / "cases.csv")])
    ill, scores = present.any(1), classify_run.metrics["sites"]["unseen"]
    covered = ((answers != "absent") & present).sum(1)[ill] / present.sum(1)[ill]
    assert {*answers.flat} >= {"present", "absent", *["unsure"] * (not reports)}
    assert covered.mean() == pytest.approx(scores[f"coverage{ending}/present"], abs=0.03)
    assert (answers == "unsure").mean() == pytest.approx(scores[f"unsure{ending}"], abs=0.03)
    # The promised 0.8 is a mean. One draw of 36 validation patients varies about it by 0.07.
    assert scores[f"coverage{ending}"] >= 0.7
    assert "Answers, image only" in classify_run.report.read_text()


def test_predict_takes_another_error_rate(classify_run, chest_study, tmp_path):
    words = ["predict", classify_run.model, chest_study.parent / "unseen", "--out", tmp_path]
    strict, odd = (
        CliRunner().invoke(app, [*map(str, words), "--error-rate", rate]) for rate in ("0.01", "5")
    )
    assert "for want of validation patients" in strict.output
    assert {row["answer/Nodule"] for row in rows_of(tmp_path / "predictions.csv")} == {"unsure"}
    assert (odd.exit_code, "one of 0.01, 0.02" in odd.output) == (2, True)


def test_an_unfamiliar_image_gets_no_answer(classify_run, chest_study, tmp_path):
    (tmp_path / "in").mkdir()
    chest = Image.open(chest_study.parent / "unseen/images/phantom-000.png")
    chest.save(tmp_path / "in/chest.png")
    Image.new("L", (99, 99), 255).save(tmp_path / "in/white.png")
    done = wardround.predict(classify_run.model, tmp_path / "in", tmp_path, error_rate=0.2)
    assert [row["unfamiliar"] for row in rows_of(done.file)] == ["False", "True"]
    assert {done.results[1][f"answer/{label}"] for label in LABELS} == {"unsure"}
    flags = json.loads((tmp_path / "familiarity.json").read_text())
    assert [row["input"] for row in flags if row["unfamiliar"]] == ["white.png"]
    assert classify_run.metrics["sites"]["unseen"]["unfamiliar"] == 0
