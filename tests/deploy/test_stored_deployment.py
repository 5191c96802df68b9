"""What the parties of a deployment stored with release 0.2.0. Never make this record again."""

import json
import zipfile
from pathlib import Path

import pytest

import wardround


@pytest.fixture
def stored(tmp_path, plugin_folder, monkeypatch):
    monkeypatch.syspath_prepend(plugin_folder)
    with zipfile.ZipFile(Path(__file__).parents[1] / "stored/deployment-1.zip") as archive:
        archive.extractall(tmp_path)
    return tmp_path


def test_an_unfinished_one_ends_as_it_would_have(stored, deploy):
    deployment = deploy(stored / "study.toml")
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
