"""One site's mistake is named and undone, and a site that is only unusual stays."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file
from toy_faults import SETTINGS, flipped, with_fourth_site
from toy_task import ToyLearner

import wardround
from wardround.core.study import Federation
from wardround.federation.aggregation.weighting import site_weights
from wardround.federation.checkpoint import Checkpoints
from wardround.federation.faults.audits import suspects, verdict
from wardround.federation.faults.update_lengths import shortened
from wardround.federation.messages import Message
from wardround.federation.replies import AuditReport, TrainingReport
from wardround.federation.site.handler import SiteHandler
from wardround.report.run_record import read_rounds
from wardround.workflows.runs.run_folder import RunWriter

WHOLE_BATCHES = SETTINGS | {"toy.batch_size": 1000}


def weights_of(run):
    return np.concatenate([t.ravel() for t in load_file(run.model / "model.safetensors").values()])


def scale_update(monkeypatch, factor, when):
    honest = ToyLearner.train

    def train(self, data, optimisers, work):
        before = [p.detach().clone() for p in self.model.line.parameters()]
        trained = honest(self, data, optimisers, work)
        if when(data, work.round):
            for parameter, start in zip(self.model.line.parameters(), before, strict=True):
                parameter.data = start + (parameter.data - start) * factor
        return trained

    monkeypatch.setattr(ToyLearner, "train", train)


def in_round_4_at_d(data, number):
    return number == 4 and data.rows["train"][0][2] == 2.5


@pytest.fixture
def study(toy_study):
    """The first row of the fourth site has the target 2.5, by which a test knows that site."""
    with_fourth_site(toy_study)
    rows = json.loads((file := toy_study.parent / "d/rows.json").read_text())
    rows["train"][0] = [0.25, 0.0, 2.5]
    file.write_text(json.dumps(rows))
    return toy_study


@pytest.mark.parametrize("masked", [True, False])
def test_the_model_is_that_of_the_study_without_the_flipped_site(toy_study, tmp_path, masked):
    settings = WHOLE_BATCHES | {"privacy.secure_aggregation": masked}
    without = wardround.train(toy_study, tmp_path / "without", overrides=settings)
    run = wardround.train(
        with_fourth_site(toy_study, flipped), tmp_path / "run", overrides=settings
    )
    np.testing.assert_allclose(weights_of(run), weights_of(without), atol=1e-3)
    rounds = read_rounds(run.folder)
    assert [line["round"] for line in rounds] == list(range(1, 11))
    assert all(list(line["set_aside"]) == ["d"] and "d" not in line["sites"] for line in rounds)
    assert run.metrics["mean"] == pytest.approx(without.metrics["mean"], rel=1e-2)
    card = (run.model / "README.md").read_text()
    assert "| d | set aside as faulty" in card and "d was set aside: in round" in card
    assert ("its first update nearly or exactly" in card) == masked and "saw only" not in card
    assert "It was set aside as faulty" in run.report.read_text()
    assert "This site is set aside" in (run.site("d") / "log.txt").read_text()
    trainers = json.loads((run.model / "model.json").read_text())["trained_by"]
    assert [trainer["site"] for trainer in trainers] == ["a", "b", "c"]


def test_its_share_of_the_sums_and_its_evidence_are_undone(toy_study, tmp_path, monkeypatch):
    totals, honest = [], ToyLearner.score
    sums = lambda self, data, minimum: {"n": torch.tensor([len(data.rows["train"]) + 0.0])}  # noqa: E731
    monkeypatch.setattr(ToyLearner, "sums", sums, raising=False)
    monkeypatch.setattr(
        ToyLearner, "start_from", lambda _, t: totals.append(float(t["n"])), raising=False
    )
    monkeypatch.setattr(
        ToyLearner, "score", lambda *given: replace(honest(*given), evidence={"n": 1})
    )
    monkeypatch.setattr("toy_task.ToyTask.calibrate", lambda _, evidence: {"sites": len(evidence)})
    run = wardround.train(
        with_fourth_site(toy_study, flipped), tmp_path / "run", overrides=SETTINGS
    )
    assert totals == pytest.approx([80, 60])
    assert json.loads((run.model / "model.json").read_text())["calibration"] == {"sites": 3}


def test_a_huge_update_never_reaches_the_model(study, tmp_path, monkeypatch):
    without = wardround.train(
        study, tmp_path / "without", overrides=WHOLE_BATCHES | {"sites.d.role": "external"}
    )
    scale_update(monkeypatch, 1e6, in_round_4_at_d)
    run = wardround.train(study, tmp_path / "run", overrides=WHOLE_BATCHES)
    assert "in round 4, its update was about" in read_rounds(run.folder)[0]["set_aside"]["d"]
    np.testing.assert_allclose(weights_of(run), weights_of(without), atol=1e-3)
    assert len((run.folder / "undone-rounds-1.jsonl").read_text().splitlines()) == 3


@pytest.mark.parametrize(("factor", "privacy"), [(100, {}), (1e6, {"epsilon": 50})])
def test_a_long_update_is_shortened(study, tmp_path, monkeypatch, factor, privacy):
    scale_update(monkeypatch, factor, in_round_4_at_d)
    run = wardround.train(study, tmp_path / "run", overrides=WHOLE_BATCHES | {"privacy": privacy})
    line = read_rounds(run.folder)[3]
    assert line["shortened"] == ["d"] and "set_aside" not in line
    moved = {site: own["weight"] * own["length"] for site, own in line["sites"].items()}
    assert moved["d"] <= max(own["length"] for own in read_rounds(run.folder)[0]["sites"].values())
    assert sum(own["weight"] for own in line["sites"].values()) == pytest.approx(1)


def test_it_goes_back_from_a_round_that_collapses_everywhere(study, tmp_path, monkeypatch):
    scale_update(monkeypatch, -80, lambda data, number: number == 5)
    rounds = read_rounds(wardround.train(study, tmp_path / "run", overrides=WHOLE_BATCHES).folder)
    assert rounds[4]["went_back_to"] == 4 and rounds[4]["sha256"] == rounds[3]["sha256"]
    assert rounds[-1]["sites"]["b"]["validation"]["error"] < 0.1


def test_with_too_few_left_to_mask_it_stops_and_unmasks_nothing(toy_study, tmp_path):
    with_fourth_site(toy_study, flipped)
    settings = SETTINGS | {"sites.a.role": "external"}
    for _ in range(2):
        with pytest.raises(wardround.InputError, match=r"(?s)d: in round.*Only 2 sites are left"):
            wardround.train(toy_study, tmp_path / "run", overrides=settings)
    assert not (tmp_path / "run/model").exists()
    kept = wardround.train(
        toy_study, tmp_path / "kept", overrides=settings | {"federation.faulty_sites": "keep"}
    )
    assert "d" in read_rounds(kept.folder)[-1]["sites"]


def test_of_two_sites_that_disagree_neither_is_chosen(toy_study, tmp_path):
    with_fourth_site(toy_study, flipped, like="a")
    settings = SETTINGS | {"sites.a.role": "external", "sites.b.role": "external"}
    with pytest.raises(wardround.InputError, match="nobody can tell"):
        wardround.train(toy_study, tmp_path / "run", overrides=settings)


@pytest.mark.parametrize(
    "change", [lambda x, y, t: [x, y, t + 1.5], lambda x, y, t: [2 * x, 2 * y, 2 * t - 2]]
)
def test_an_unusual_site_changes_nothing(toy_study, tmp_path, change):
    with_fourth_site(toy_study, change)
    guarded, plain = (
        wardround.train(
            toy_study, tmp_path / rule, overrides=SETTINGS | {"federation.faulty_sites": rule}
        )
        for rule in ("set-aside", "keep")
    )
    np.testing.assert_array_equal(weights_of(guarded), weights_of(plain))


@pytest.mark.parametrize(
    ("owner", "step", "call"),
    [(RunWriter, "record", 1), (Checkpoints, "discard_if_before", 2), (Checkpoints, "save", 5)],
)
def test_a_run_that_breaks_around_a_restart_ends_the_same(
    study, tmp_path, monkeypatch, owner, step, call
):
    scale_update(monkeypatch, 1e6, in_round_4_at_d)
    unbroken = wardround.train(study, tmp_path / "unbroken", overrides=SETTINGS)
    honest, calls = getattr(owner, step), []

    def breaking(*given):
        calls.append(None)
        if len(calls) >= call:
            raise OSError("the power is off")
        return honest(*given)

    with monkeypatch.context() as patch, pytest.raises(Exception, match=r"power is off|too few"):
        patch.setattr(owner, step, breaking)
        wardround.train(study, tmp_path / "run", overrides=SETTINGS)
    run = wardround.train(study, tmp_path / "run", overrides=SETTINGS)
    assert [r["sha256"] for r in read_rounds(run.folder)] == [
        r["sha256"] for r in read_rounds(unbroken.folder)
    ]


def test_with_epsilon_no_audit_leaves_a_site(toy_study, tmp_path, monkeypatch):
    honest, audits = SiteHandler.handle, []

    def handle(self, content):
        reply = honest(self, content)
        if Message.decode(content).body["ask"] == "audit":
            audits.append(Message.decode(reply).body)
        return reply

    monkeypatch.setattr(SiteHandler, "handle", handle)
    wardround.train(
        with_fourth_site(toy_study, flipped), tmp_path / "run", overrides={"privacy.epsilon": 8}
    )
    assert audits and all(audit == AuditReport().model_dump() for audit in audits)


def test_a_part_that_only_the_long_site_trains_stays_as_it_is():
    weights = shortened({"all": {"a": 0.5, "d": 0.5}, "text": {"d": 1.0}}, {"d": 50})
    assert weights == {"all": pytest.approx({"a": 0.99, "d": 0.01}), "text": {}}


def test_a_low_skill_in_round_1_must_be_confirmed():
    def reports(last):
        skills = zip("abcd", [0.7, 0.7, 0.7, last], strict=True)
        return {s: AuditReport(skill=k, error=0.05, memorised=True) for s, k in skills}

    assert not verdict(reports(0), {}, by_skill=False) and not verdict(reports(0.4), {})
    assert list(verdict(reports(0.4), {}, ["d"])) == ["d"] and not verdict(reports(0.6), {}, ["d"])


def test_compare_does_not_pool_a_faulty_site(toy_study, tmp_path):
    with pytest.raises(wardround.InputError, match="set aside the site 'd'"):
        wardround.compare(
            with_fourth_site(toy_study, flipped), tmp_path / "out", overrides=SETTINGS
        )


@pytest.mark.parametrize(
    ("skills", "error", "expected"),
    [
        ([0.7, 0.6, 0.7, 0.1], 0.05, "d"),
        ([0.7, 0.6, 0.7, 0.1], 0.2, ""),  # too few cases to be sure
        ([0.7, 0.6, 0.7, 0.35], 0.01, ""),  # only harder
        ([0.1, 0.12, 0.1, 0.0], 0.01, ""),  # the model knows nothing yet
        ([0.8, 0.05, 0.1, 0.0], 0.05, "bcd"),  # it follows one site, and the study will stop
    ],
)
def test_who_is_a_suspect(skills, error, expected):
    reports = {s: AuditReport(skill=k, error=error) for s, k in zip("abcd", skills, strict=True)}
    assert "".join(suspects(reports)) == expected


@pytest.mark.parametrize(
    ("objecting", "expected"),
    [("bcd", "a"), ("abcd", "a"), ("ab", "b"), ("a", "a"), ("abc", "abc"), ("bc", "bc")],
)
def test_the_other_sites_decide_about_one_that_outweighs_them(objecting, expected):
    fault = "its boxes carry other classes' names"
    reports = {
        s: AuditReport(skill=0.5, error=0.05, fault=fault if s in objecting else None)
        for s in "abcd"
    }
    assert "".join(verdict(reports, {"a": 0.7, "b": 0.1, "c": 0.1, "d": 0.1})) == expected


@pytest.mark.parametrize(("cap", "expected"), [(None, 0.204), (2.0, 2 * 5 / 477)])
def test_a_tiny_sites_weight_stays_near_its_share(cap, expected):
    fixed = {"round": 1, "examples": 1, "examples_by_part": {}, "loss": None, "uncertainty": 1.0}
    reports = {s: TrainingReport(cases=n, **fixed) for s, n in {"a": 236, "b": 236, "c": 5}.items()}
    weights = site_weights(reports, Federation(weighting="uncertainty", weight_cap=cap))
    assert weights["c"] == pytest.approx(expected, abs=1e-3)
    assert weights["a"] == weights["b"] == pytest.approx((1 - weights["c"]) / 2)
