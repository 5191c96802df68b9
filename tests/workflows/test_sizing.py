"""The schedule and the model's size follow the data, unless the user has set them."""

import pytest
from toy_sizing import lend, read, rounds_in, sized_for, stop_after, without_rounds
from toy_task import ToyTask

import wardround
from wardround.core.study.size import StudySize, schedule


@pytest.fixture
def study(toy_study, monkeypatch):
    lend(monkeypatch)
    return without_rounds(toy_study)


def sha256_of(run):
    return read(run.model / "model.json")["sha256"]


def test_a_planned_run_is_the_run_that_states_its_values(study, tmp_path):
    planned = wardround.train(study, tmp_path / "planned")
    values = sized_for(None, StudySize({"all": 60}))
    stated = wardround.train(study, tmp_path / "stated", overrides=values)
    assert sha256_of(planned) == sha256_of(stated) and len(rounds_in(planned.folder)) == 6
    assert read(planned.model / "model.json")["options"]["adam"]
    assert read(planned.folder / "run.json")["study"]["federation"]["rounds"] == 6


def test_stated_values_win_even_if_they_equal_the_recipes(study, tmp_path):
    stated = {"federation.local_epochs": 1, "toy.adam": False}
    begun = read(wardround.train(study, tmp_path / "run", overrides=stated).folder / "run.json")
    federation, toy = begun["study"]["federation"], begun["study"]["toy"]
    assert [federation[key] for key in ("rounds", "local_steps", "local_epochs")] == [6, None, 1]
    assert (toy["adam"], toy["batch_size"]) == (False, 8)


def test_another_recipe_is_not_planned(study, tmp_path, monkeypatch):
    monkeypatch.setattr(ToyTask, "recipes", {"paper": {"federation": {"rounds": 2}}})
    run = wardround.train(study, tmp_path / "run", overrides={"recipe": "paper"})
    assert len(rounds_in(run.folder)) == 2


def test_a_resumed_run_keeps_its_plan_when_the_task_would_plan_another(
    study, tmp_path, monkeypatch
):
    unbroken = wardround.train(study, tmp_path / "unbroken")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_after(patch, 2)
        wardround.train(study, tmp_path / "run")
    lend(monkeypatch, lambda options, size: sized_for(options, StudySize(size.cases, on_gpu=True)))
    with pytest.raises(wardround.InputError, match="rounds was 6 and is now 9"):
        wardround.train(study, tmp_path / "run", overrides={"federation.rounds": 9})
    assert sha256_of(wardround.train(study, tmp_path / "run")) == sha256_of(unbroken)


def test_a_run_from_before_the_task_planned_keeps_its_schedule(toy_study, tmp_path, monkeypatch):
    unbroken = wardround.train(without_rounds(toy_study), tmp_path / "unbroken")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_after(patch, 2)
        wardround.train(toy_study, tmp_path / "run")
    lend(monkeypatch)
    assert sha256_of(wardround.train(toy_study, tmp_path / "run")) == sha256_of(unbroken)


def test_the_earlier_models_size_wins(study, tmp_path):
    stated = {"toy": {"adam": False, "batch_size": 3}}
    earlier = wardround.train(study, tmp_path / "earlier", overrides=stated)
    run = wardround.train(study, tmp_path / "run", overrides={"start_from": earlier.model})
    options = read(run.model / "model.json")["options"]
    assert (options["adam"], options["batch_size"]) == (False, 8)


def test_the_budget_is_spread_over_the_planned_steps(study, tmp_path):
    run = wardround.train(study, tmp_path / "run", overrides={"privacy.epsilon": 4})
    ledger = read(run.site("a") / "ledger.json")
    assert sum(steps for steps, *_ in ledger["spent"]) == 12
    assert 3.9 < ledger["epsilon"] <= 4


def test_all_arms_of_a_comparison_get_the_whole_studys_plan(study, tmp_path, monkeypatch):
    wardround.compare(study, tmp_path / "out")
    lend(monkeypatch, lambda options, size: {"federation": {"rounds": 2}})
    wardround.compare(study, tmp_path / "out", seeds=2, ablations=True)
    runs = {file.parent: read(file)["study"] for file in (tmp_path / "out").rglob("run.json")}
    assert len(runs) == 18
    for folder, settings in runs.items():
        assert settings["federation"]["rounds"] == 6
        assert settings["federation"]["local_steps"] == (6 if "pooled" in folder.name else 2)
        assert settings["toy"]["adam"] == ("sgd" not in folder.name)


def test_arms_without_noise_get_the_plan_without_noise(study, tmp_path, monkeypatch):
    lend(monkeypatch, lambda options, size: {"federation": {"rounds": 2 if size.epsilon else 4}})
    wardround.compare(study, tmp_path / "out", overrides={"privacy.epsilon": 8})
    assert len(rounds_in(tmp_path / "out/federated-seed-0")) == 2
    assert len(rounds_in(tmp_path / "out/sites/a/local-seed-0")) == 4


@pytest.mark.parametrize("planned", [{"privacy": {"epsilon": 100}}, {"toy": {"rate": "fast"}}])
def test_a_task_cannot_plan_just_anything(study, tmp_path, monkeypatch, planned):
    lend(monkeypatch, lambda options, size: planned)
    with pytest.raises(wardround.WardroundError, match=r"privacy\.epsilon|rate: Input should"):
        wardround.train(study, tmp_path / "run")


def test_rounds_grow_longer_once_there_are_enough_of_them():
    assert schedule(800, 10, 200, 10) == {"rounds": 80, "local_steps": 10, "validate_every": 8}
    assert schedule(8000, 10, 200, 10) == {"rounds": 200, "local_steps": 40, "validate_every": 20}
    growth = [StudySize({"a": n, "b": n}).growth(200, most=3) for n in (10, 400, 10**6)]
    assert growth == [1, 2, 3]
