"""The schedule and the model's size follow the data, unless the user has set them."""

from types import SimpleNamespace

import pytest
from toy_faults import flipped, with_fourth_site
from toy_sizing import lend, read, rounds_in, sized_for, stop_after, without_rounds
from toy_task import ToyData, ToyLearner, ToyTask

import wardround
from wardround.core.faults import Fault
from wardround.core.study.size import StudySize, schedule
from wardround.federation.site.disclosure import Disclosure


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


def test_a_restart_without_a_faulty_site_keeps_the_plan(study, tmp_path):
    run = wardround.train(with_fourth_site(study, flipped), tmp_path / "run")
    rounds = rounds_in(run.folder)
    assert len(rounds) == 8 and "in round" in rounds[0]["set_aside"]["d"]


def test_a_site_that_is_set_aside_before_round_1_does_not_count(study, tmp_path, monkeypatch):
    without, fault = wardround.train(study, tmp_path / "without"), Fault("it is wrong", "Mend it.")
    monkeypatch.setattr(
        ToyData, "fault", lambda data: data.rows.get("bad") and fault, raising=False
    )
    rows = with_fourth_site(study).parent / "d/rows.json"
    rows.write_text(rows.read_text().replace("{", '{"bad": true, '))
    assert sha256_of(wardround.train(study, tmp_path / "run")) == sha256_of(without)


@pytest.mark.parametrize(("with_gpu", "rounds"), [("abc", 12), ("ab", 6)])
def test_the_plan_is_for_gpus_only_if_all_sites_have_one(
    study, tmp_path, monkeypatch, with_gpu, rounds
):
    honest = Disclosure.summary

    def summary(self, fault, on_gpu):
        return honest(self, fault, "abc"[self.cases // 10 - 1] in with_gpu)

    monkeypatch.setattr(Disclosure, "summary", summary)
    assert (
        read(wardround.train(study, tmp_path / "run").folder / "plan.json")["schedule"]["rounds"]
        == rounds
    )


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


def test_check_and_train_show_the_plan_and_the_records_keep_it(study, tmp_path, caplog):
    caplog.set_level("INFO")
    plan = wardround.check(study, tmp_path / "checked").plan
    assert "up to 6 rounds of 2 steps" in plan and "60 training cases on a CPU" in plan
    assert not wardround.check(study, tmp_path / "checked", sites=["a"]).plan
    run = wardround.train(study, tmp_path / "run")
    assert caplog.text.index(plan) < caplog.text.index("Round 1 of 6")
    assert read(run.folder / "plan.json")["schedule"]["rounds"] == 6
    for file in (run.report, run.model / "README.md"):
        assert "toy.adam = true" in file.read_text()


@pytest.mark.parametrize("privacy", [{}, {"epsilon": 4}])
def test_the_time_is_measured_without_a_trace(study, tmp_path, monkeypatch, caplog, privacy):
    caplog.set_level("INFO")
    monkeypatch.setattr("wardround.federation.differential_privacy.ledger.new_secret", lambda: b"s")
    settings = {"federation.rounds": 10, "toy.local_offset": not privacy, "privacy": privacy}
    timed = wardround.train(study, tmp_path / "timed", overrides=settings)
    assert caplog.text.count("The rounds should take under a minute") == 1
    monkeypatch.setattr("wardround.federation.site.handler.rehearse", None)  # so that it fails
    untimed = wardround.train(study, tmp_path / "untimed", overrides=settings)
    assert caplog.text.count("The rounds should take") == 1
    assert sha256_of(timed) == sha256_of(untimed)
    last = [rounds_in(run.folder)[-1]["sites"]["a"]["epsilon"] for run in (timed, untimed)]
    assert last[0] == last[1]


def test_the_expected_time_is_that_of_all_steps(study, tmp_path, monkeypatch):
    clock, honest = SimpleNamespace(now=0), ToyLearner.loss
    clock.perf_counter = lambda: clock.now

    def loss_of_a_second(self, rows):
        clock.now += 1
        return honest(self, rows)

    monkeypatch.setattr(ToyLearner, "loss", loss_of_a_second)
    monkeypatch.setattr("wardround.federation.site.rehearsal.time", clock)
    federation = {"rounds": 10, "local_epochs": 5, "validate_every": 5}
    run = wardround.train(study, tmp_path / "run", overrides={"federation": federation})
    steps, scored = 10 * 5 * (2 + 3 + 4), 2 * 3 * 7
    assert read(run.folder / "plan.json")["expected_seconds"] == steps + scored


def test_rounds_grow_longer_once_there_are_enough_of_them():
    assert schedule(800, 10, 200, 10) == {"rounds": 80, "local_steps": 10, "validate_every": 8}
    assert schedule(8000, 10, 200, 10) == {"rounds": 200, "local_steps": 40, "validate_every": 20}
    growth = [StudySize({"a": n, "b": n}).growth(200, most=3) for n in (10, 400, 10**6)]
    assert growth == [1, 2, 3]
