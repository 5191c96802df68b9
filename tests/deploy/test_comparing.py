"""Comparisons for which each site scores the models itself, against `compare` on one machine."""

import json
import shutil
from unittest.mock import Mock

import pytest

import wardround
from wardround.workflows.comparison import of_a_run
from wardround.workflows.comparison.arms import Arms
from wardround.workflows.models.model_folder import read_record

LOCAL = {"compare_with_local": True}


def details(folder):
    return json.loads((folder / "details.json").read_text())["metrics"]["error"]


def assert_same(ours, theirs):
    for name, figure in (theirs["sites"] | {"": theirs["mean"]}).items():
        assert (ours["sites"][name] if name else ours["mean"]) == pytest.approx(figure)


def sent(run, site):
    lines = (run.site(site) / "traffic.jsonl").read_text().splitlines()
    return [line for line in map(json.loads, lines) if "sent" in line]


def test_a_deployment_gives_the_answers_of_compare_also_after_a_failure(toy, monkeypatch):
    expected = details(wardround.compare(toy.study, toy.folder / "compared").folder)
    honest, failed = Arms.local, []

    def b_fails_once(self, site, plan):
        if site == "b" and not failed:
            failed.append(site)
            raise MemoryError
        return honest(self, site, plan)

    monkeypatch.setattr(Arms, "local", b_fails_once)
    coordinator, sites = (
        toy.serve(overrides=LOCAL),
        {s: toy.join(s, overrides=LOCAL) for s in "abc"},
    )
    with pytest.raises(MemoryError):
        sites["b"].result()
    sites["b"] = toy.join("b", overrides=LOCAL)

    run = coordinator.result()
    found = details(run.comparison)
    assert_same(found["lead"]["local"], expected["lead"]["local"])
    for arm in ("local", "federated"):
        assert_same(found["figures"][arm], expected["figures"][arm])
    page = (run.comparison / "report.html").read_text()
    assert "Was it worth joining?" in page and not any((run.folder / "sites").iterdir())
    for name, site in sites.items():
        assert (site.result().comparison / "report.html").read_text() == page
        (scores,) = (line for line in sent(site.result(), name) if "arms" in line["sent"])
        assert not scores["tensors"] and scores["bytes"] < 1000  # no model, and no draws


def test_a_finished_run_can_still_be_compared_but_not_on_other_data(toy_study, tmp_path):
    toy_study.write_text(toy_study.read_text() + 'role = "external"\n')
    model = wardround.train(toy_study, tmp_path / "run").model / "model.safetensors"
    before, rows = model.read_bytes(), (tmp_path / "a/rows.json").read_text()
    shutil.copy(tmp_path / "b/rows.json", tmp_path / "a")
    with pytest.raises(wardround.InputError, match="has changed since it took part"):
        wardround.train(toy_study, tmp_path / "run", overrides=LOCAL)
    (tmp_path / "a/rows.json").write_text(rows)
    run = wardround.train(toy_study, tmp_path / "run", overrides=LOCAL)
    found = details(run.comparison)
    assert list(found["lead"]["local"]["sites"]) == ["a", "b"] and model.read_bytes() == before
    assert (
        found["figures"]["federated"]["sites"]["c"]["value"] == run.metrics["sites"]["c"]["error"]
    )


def test_too_few_test_patients_send_no_score(toy_study, tmp_path):
    run = wardround.train(
        toy_study, tmp_path / "run", overrides=LOCAL | {"privacy.min_patients": 7}
    )
    assert not any(table["sites"] for table in details(run.comparison)["figures"].values())
    assert json.loads((run.comparison / "details.json").read_text())["patients"] == {}


def test_this_years_model_against_last_years_without_training(toy):
    old = wardround.train(toy.study, toy.folder / "old", overrides={"federation.rounds": 1})
    new = wardround.train(toy.study, toy.folder / "new")
    keys = {"evaluate": [str(new.model), str(old.model)]}
    coordinator = toy.serve(overrides=keys)
    with pytest.raises(wardround.InputError, match="evaluate: the same two models, but"):
        toy.join("a", overrides={"evaluate": keys["evaluate"][::-1]}).result()
    copy = shutil.copytree(new.model, toy.folder / "copy/model")
    sites = {s: toy.join(s, overrides={"evaluate": [str(copy), str(old.model)]}) for s in "abc"}

    run = coordinator.result()
    assert run.metrics == new.metrics and not run.model.exists()
    for name, site in sites.items():
        gain = old.metrics["sites"][name]["error"] - new.metrics["sites"][name]["error"]
        lead = details(run.folder)["lead"]["the earlier model"]["sites"][name]
        assert lead["value"] == pytest.approx(gain) and lead["half_width"] > 0
        assert site.result().report.read_text() == run.report.read_text()
        assert not any(line["tensors"] for line in sent(site.result(), name))
    assert wardround.status(run.folder).state == "finished"
    with pytest.raises(wardround.InputError, match="another study: evaluate was"):
        toy.serve(overrides={"evaluate": str(old.model)}).result()


def test_a_new_hospital_is_scored_whole_and_an_old_one_on_unseen_patients(
    small_phantom_study, tmp_path, quick_reports
):
    run = wardround.train(small_phantom_study, tmp_path / "run")
    keys = {f"sites.{site}.role": "external" for site in ("north", "south")}
    tested = wardround.train(
        small_phantom_study, tmp_path / "tested", overrides=keys | {"evaluate": run.model}
    )
    assert tested.metrics["sites"] == run.metrics["sites"]
    study = json.loads((tested.folder / "details.json").read_text())["study"]
    assert [site["role"] for site in study["sites"].values()] == ["train", "train", "external"]
    assert (tested.site("unseen") / "review.html").exists()
    # The tables of a run's report are there too, with the same intervals.
    for table in ("scores.csv", "classes.csv"):
        ours, theirs = (one.folder / "tables" / table for one in (tested, run))
        assert ours.read_text() == theirs.read_text()

    # A mean over fewer classes is another figure, so it gets no verdict.
    kept, *dropped = sorted(read_record(run.model).plan["classes"])
    fewer = wardround.train(
        small_phantom_study, tmp_path / "fewer", overrides={"detect.classes": [kept]}
    )
    both = {"evaluate": [str(fewer.model), str(run.model)]}
    page = wardround.train(small_phantom_study, tmp_path / "both", overrides=both).report
    assert f"only one model has {', '.join(dropped)}" in page.read_text()
    assert "No clear difference" not in page.read_text()


def test_a_site_that_trained_is_not_external_with_new_patients(toy_study, tmp_path, monkeypatch):
    run = wardround.train(toy_study, tmp_path / "run", overrides={"federation.rounds": 1})
    record = json.loads((run.site("a") / "trained-on.json").read_text())
    for site in "abc":  # as if it had been trained on other scans
        other = record | {"site": site, "fingerprint": "other", "scans": ["other"]}
        (run.site(site) / "trained-on.json").write_text(json.dumps(other))
    keys = {"evaluate": run.model, "sites.a.role": "external"}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(of_a_run, "write_comparison_page", Mock(side_effect=KeyboardInterrupt))
        wardround.train(toy_study, tmp_path / "tested", overrides=keys)
    tested = wardround.train(toy_study, tmp_path / "tested", overrides=keys)
    study = json.loads((tested.folder / "details.json").read_text())["study"]
    assert study["sites"]["a"]["role"] == "train"
    assert "How well does the model do?" in tested.report.read_text()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (LOCAL | {"privacy.epsilon": 8}, "epsilon does not cover"),
        (LOCAL | {"evaluate": "model"}, "trains nothing"),
        ({"sites.c.compare_with_local": True}, "Move it to the top"),
        ({"consent": ["line"]}, r"Move it under this site's \[sites.NAME\]"),
        ({"evaluate": "nowhere"}, "Every party needs its own copy"),
        ({"evaluate": ["a", "b", "c"]}, "at most 2"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(toy_study, tmp_path, keys, message):
    with pytest.raises(wardround.InputError, match=message):
        wardround.train(toy_study, tmp_path / "run", overrides=keys)
    assert not (tmp_path / "run").exists()
