"""A run keeps the settings that it began with, when a release adds or changes a default."""

import json
import shutil

import pytest
from toy_task import ToyOptions, ToyTask

import wardround
from wardround.federation.coordinator import Coordinator


class LaterOptions(ToyOptions):
    rate: float = 0.3
    warm_up: bool = False


@pytest.fixture
def upgrade(monkeypatch):
    def install():
        recipe = {"federation": {"local_epochs": 2}, "toy": {"warm_up": True, "adam": True}}
        monkeypatch.setattr(ToyTask, "options", LaterOptions)
        monkeypatch.setattr(ToyTask, "recipes", {"default": recipe})

    return install


def model_of(run):
    return json.loads((run.model / "model.json").read_text())


def test_an_unfinished_run_ends_with_the_old_model(
    toy_study, tmp_path, upgrade, monkeypatch, caplog
):
    finished, honest = wardround.train(toy_study, tmp_path / "finished"), Coordinator.run_round

    def stop_after_round_1(self, state, update_format):
        if state.round == 1:
            raise KeyboardInterrupt
        return honest(self, state, update_format)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Coordinator, "run_round", stop_after_round_1)
        wardround.train(toy_study, tmp_path / "run")
    upgrade()
    resumed = model_of(wardround.train(toy_study, tmp_path / "run"))
    assert resumed["sha256"] == model_of(finished)["sha256"] and not resumed["options"]["warm_up"]
    assert "leaves out toy.rate, so the run keeps 0.1, not 0.3" in caplog.text
    assert wardround.train(toy_study, finished.folder).finished
    assert model_of(wardround.train(toy_study, tmp_path / "new"))["options"]["warm_up"]


@pytest.mark.parametrize(
    ("then", "now", "message"),
    [
        ([], ["toy.rate=0.3"], "toy.rate was 0.1 and is now 0.3"),
        ([], ["toy.warm_up=true"], "toy.warm_up was False and is now True"),
        (["toy.rate=0.2"], [], "toy.rate was 0.2 and is now 0.3"),
        (["privacy.secure_aggregation=false"], [], "secure_aggregation was False"),
    ],
)
def test_what_the_user_changes_is_still_another_study(
    toy_study, tmp_path, upgrade, then, now, message
):
    wardround.train(toy_study, tmp_path / "run", overrides=then)
    upgrade()
    with pytest.raises(wardround.InputError, match=message):
        wardround.train(toy_study, tmp_path / "run", overrides=now)


def test_a_comparison_trains_further_seeds_with_its_old_defaults(toy_study, tmp_path, upgrade):
    expected = wardround.compare(toy_study, tmp_path / "expected", seeds=2).arms
    wardround.compare(toy_study, tmp_path / "out")
    upgrade()
    assert wardround.compare(toy_study, tmp_path / "out", seeds=2).arms == expected


@pytest.mark.parametrize("upgraded", [False, True])
def test_ablations_that_are_added_later_keep_their_own_keys(
    toy_study, tmp_path, upgrade, monkeypatch, upgraded
):
    ablations = {"Epochs": {"federation.local_epochs": 3}, "Adam": {"toy.adam": True}}
    monkeypatch.setattr(ToyTask, "ablations", ablations)
    expected = wardround.compare(toy_study, tmp_path / "expected", ablations=True).arms
    wardround.compare(toy_study, tmp_path / "out")
    if upgraded:
        upgrade()
    assert wardround.compare(toy_study, tmp_path / "out", ablations=True).arms == expected


def test_a_private_comparisons_other_arms_keep_their_defaults(toy_study, tmp_path, upgrade):
    private = {"privacy.epsilon": 8}
    expected = wardround.compare(toy_study, tmp_path / "out", overrides=private).arms["pooled"]
    shutil.rmtree(tmp_path / "out/sites/(all sites)/pooled-seed-0")
    upgrade()
    assert (
        wardround.compare(toy_study, tmp_path / "out", overrides=private).arms["pooled"] == expected
    )
