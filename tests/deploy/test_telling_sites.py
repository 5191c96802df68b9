"""A site cannot rejoin with other data, and is told when it does not count."""

import json
import shutil

import pytest
import torch
from toy_task import ToyLearner

import wardround
from wardround.federation.coordinator import Coordinator


@pytest.fixture
def stopped(toy, monkeypatch):
    """All parties have stopped after round 2."""
    honest = Coordinator.run_round

    def run_round(self, state, update_format):
        if state.round == 2:
            raise KeyboardInterrupt
        return honest(self, state, update_format)

    def stop(**options):
        with monkeypatch.context() as patch:
            patch.setattr(Coordinator, "run_round", run_round)
            coordinator, sites = toy.serve(**options), [toy.join(s, **options) for s in "abc"]
            coordinator.thread.join()
        for site in sites:
            toy.stop(site)
        toy.stopping.clear()
        return toy

    return stop


@pytest.mark.parametrize("settings", [{}, {"privacy.epsilon": 8}, {"privacy.min_patients": 11}])
def test_changed_data_is_refused_in_a_new_folder_too(stopped, settings):
    toy, options = stopped(overrides=settings), {"overrides": settings}
    file = toy.folder / "a/rows.json"
    rows = json.loads(before := file.read_text())
    rows["train"][:6], rows["test"] = rows["test"], rows["train"][:6]
    file.write_text(json.dumps(rows))
    others = [toy.serve(**options), toy.join("b", **options), toy.join("c", **options)]
    for out in (None, "new"):
        with pytest.raises(wardround.InputError, match="the whole study must start again"):
            toy.join("a", out=out, **options).result()
    file.write_text(before)
    assert all(party.result().finished for party in [toy.join("a", **options), *others])


def test_a_site_that_lost_its_folder_goes_on_with_the_same_data(stopped):
    toy = stopped()
    shutil.rmtree(toy.folder / "at-a")
    assert all(party.result().finished for party in [toy.serve(), *map(toy.join, "abc")])


def test_a_site_whose_every_update_is_rejected_is_told(toy, monkeypatch):
    honest = ToyLearner.loss

    def loss(self, rows):
        return honest(self, rows) * (torch.nan if len(rows) == 20 else 1)

    monkeypatch.setattr(ToyLearner, "loss", loss)
    settings = {"federation.quorum": 2, "privacy.secure_aggregation": False}
    coordinator, (a, b, c) = (
        toy.serve(overrides=settings),
        [toy.join(s, overrides=settings) for s in "abc"],
    )
    with pytest.raises(wardround.WardroundError, match=r"did not train the model.*NaN"):
        b.result()
    assert b.shows("The last round went on without this site")
    for party in (coordinator, a, c):
        card = (party.result().model / "README.md").read_text()
        assert "| b | none of its updates was used |" in card and "| a | trained |" in card
    record = json.loads((coordinator.result().model / "model.json").read_text())
    assert [one["site"] for one in record["trained_by"]] == ["a", "c"]
    assert "It did not train the model" in coordinator.result().report.read_text()


def test_a_site_learns_from_the_coordinator_that_it_trained_the_earlier_model(
    deploy, detect_run, phantom_study, tmp_path
):
    deployment = deploy(phantom_study)
    settings = {"federation.rounds": 1, "federation.local_steps": 1, "sites.north.role": "external"}
    coordinator = deployment.serve(overrides=settings | {"start_from": detect_run.model})
    settings["start_from"] = tmp_path / "not-here"
    sites = [deployment.join(site, overrides=settings) for site in ("north", "south", "unseen")]
    details = json.loads((coordinator.result().folder / "details.json").read_text())
    assert (details["north"]["patients"], details["unseen"]["patients"]) == (8, 12)
    assert "trained by north, south" in (sites[0].result().model / "README.md").read_text()
