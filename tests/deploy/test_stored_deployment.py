"""What release 0.2.0 stored: a deployment, runs of `train`, and kits. Never make them again.

The kits are for loopback, protect nothing, and were issued for 100 years.
"""

import json
import zipfile
from pathlib import Path

import pytest
from toy_task import ToyTask

import wardround


@pytest.fixture
def stored(tmp_path, plugin_folder, monkeypatch):
    monkeypatch.syspath_prepend(plugin_folder)
    for name in ("deployment-1.zip", "kits-and-runs-1.zip"):
        with zipfile.ZipFile(Path(__file__).parents[1] / "stored" / name) as archive:
            archive.extractall(tmp_path)
    (tmp_path / "kits").rename(tmp_path / "old-kits")
    return tmp_path


@pytest.fixture(params=["same defaults", "other defaults"])
def later_release(request, monkeypatch):
    if request.param == "other defaults":
        recipe = {"federation": {"local_steps": 7}, "toy": {"rate": 0.3}}
        monkeypatch.setattr(ToyTask, "recipes", {"default": recipe})


def test_a_run_of_train_ends_as_it_would_have(stored, later_release):
    expected = json.loads((stored / "finished/train/metrics.json").read_text())["mean"]
    for state in ("finished", "unfinished"):
        run = wardround.train(stored / "study.toml", stored / state / "train")
        assert run.metrics["mean"] == pytest.approx(expected, rel=1e-4)


def test_an_unfinished_one_ends_as_it_would_have_with_its_kits(stored, deploy, later_release):
    deployment = deploy(stored / "study.toml")
    deployment.kits = {kit.name: kit for kit in (stored / "old-kits").iterdir()}
    for record in stored.glob("old-kits/*/kit.json"):
        record.write_text(record.read_text().replace("8002", str(deployment.port)))
    parties = [deployment.serve(out="unfinished/coordinator")]
    parties += [deployment.join(site, out=f"unfinished/{site}") for site in "abc"]
    expected = json.loads((stored / "finished/coordinator/metrics.json").read_text())["mean"]
    for party in parties:
        assert party.result().metrics["mean"] == pytest.approx(expected, rel=1e-4)


def test_a_sites_folder_still_compares_and_knows_its_data(stored):
    study, joined = stored / "study.toml", stored / "finished/a"
    assert wardround.compare(study, stored / "out", joined=joined, data=stored / "a").answers["a"]
    folder = (stored / "a").rename(stored / "renamed")
    assert (
        "trained on this folder"
        in wardround.evaluate(joined / "model", folder, stored / "e")["note"]
    )


def test_its_sites_are_named_by_a_model_that_starts_from_it(stored):
    settings = {"start_from": stored / "finished/coordinator/model", "sites.c.role": "external"}
    run = wardround.train(stored / "study.toml", stored / "next", overrides=settings)
    card = (run.model / "README.md").read_text()
    assert "trained by a, b, c" in card and "| c | trained an earlier model" in card
