"""A run ends early only when validation has surely stopped gaining, and luck chooses no round."""

from dataclasses import replace

import numpy as np
import pytest
from toy_sizing import lend, read, rounds_in, stop_after, without_rounds
from toy_task import ToyLearner

import wardround
from wardround.core.study import Federation
from wardround.federation.study_state import Validation
from wardround.federation.validation_trend import cool_down_after


def planned(rounds):
    """The line is learnt in two or three of these rounds."""
    values = {"federation": {"rounds": rounds, "local_steps": 5}, "toy": {"rate": 0.5}}
    return lambda options, size: values


@pytest.fixture
def study(toy_study, monkeypatch):
    lend(monkeypatch, planned(30))
    return without_rounds(toy_study)


def test_a_flat_run_cools_down_and_says_so(study, tmp_path, caplog):
    caplog.set_level("INFO")
    run = wardround.train(study, tmp_path / "run")
    rounds = rounds_in(run.folder)
    assert [line.get("stops_after") for line in rounds] == [*[None] * 6, 9, None, None]
    assert "skill" in rounds[-1]["sites"]["a"] and "round 9 is the last" in caplog.text
    for file in (run.report, run.model / "README.md"):
        assert "ended after 9 of 30 rounds" in file.read_text()


@pytest.mark.parametrize("broken_after", [6, 8, 9])
def test_a_resumed_run_stops_as_an_unbroken_one(study, tmp_path, monkeypatch, broken_after):
    honest = ToyLearner.optimisers

    def scheduled(self):
        optimisers = honest(self)
        optimisers["all"].param_groups[0]["peak"] = 0.5
        return optimisers

    monkeypatch.setattr(ToyLearner, "optimisers", scheduled)
    unbroken = rounds_in(wardround.train(study, tmp_path / "unbroken").folder)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_after(patch, broken_after)
        wardround.train(study, tmp_path / "run")
    resumed = rounds_in(wardround.train(study, tmp_path / "run").folder)
    # So the breaks come before the decision to stop, with it, and while the rate falls.
    assert unbroken[7]["stops_after"] == 10
    assert len(resumed) < 30 and [r["sha256"] for r in resumed] == [r["sha256"] for r in unbroken]


@pytest.mark.parametrize("setting", ["federation.rounds=30", "federation.stop_early=false"])
def test_the_user_can_have_all_rounds(study, tmp_path, setting):
    run = wardround.train(study, tmp_path / "run", overrides=[setting])
    assert len(rounds_in(run.folder)) == 30


def test_a_comparison_trains_every_arm_in_full(study, tmp_path, monkeypatch):
    lend(monkeypatch, planned(10))
    assert len(rounds_in(wardround.train(study, tmp_path / "run").folder)) < 10
    wardround.compare(study, tmp_path / "out")
    logs = (tmp_path / "out").rglob("rounds.jsonl")
    assert [rounds_in(log.parent)[-1]["round"] for log in logs] == [10] * 8


def share_stopped(curve, swing):
    rng, federation, stopped = np.random.default_rng(0), Federation(rounds=80, stop_early=True), 0
    for _ in range(300):
        merits = curve + rng.normal(0, swing, 10)
        seen = [Validation(8 * n, {"a": merit}) for n, merit in enumerate(merits, 1)]
        stopped += any(cool_down_after(seen[:n], federation) for n in range(1, 11))
    return stopped / 300


def test_swings_are_not_taken_for_a_plateau():
    assert share_stopped(np.linspace(0.40, 0.46, 10), swing=0.04) < 0.01
    assert share_stopped(np.linspace(0.40, 0.42, 10), swing=0.001) == 0
    assert share_stopped(np.zeros(10), swing=0) == 0
    assert share_stopped(np.full(10, 0.45), swing=0.0005) > 0.95


@pytest.mark.parametrize(
    ("merits", "settings", "kept"),
    [
        ([1, 5, 7, 5, 8, 6, 7], [], 7),
        ([1, 5, 7, 5, 8, 6, 7], ["federation.prefer_last_round=false"], 5),
        ([1, 5, 7, 5, 8, 6, 3], [], 5),
        ([8, 9, 8.8, 8.6, 8.4, 8.2, 8], [], 2),
    ],
)
def test_the_last_round_is_kept_unless_another_is_clearly_better(
    toy_study, tmp_path, monkeypatch, merits, settings, kept
):
    honest, by_call = ToyLearner.score, iter(np.repeat([*merits, 0], 3).tolist())
    monkeypatch.setattr(
        ToyLearner, "score", lambda *given: replace(honest(*given), merit=next(by_call))
    )
    settings = ["federation.rounds=7", 'federation.faulty_sites="keep"', *settings]
    run = wardround.train(toy_study, tmp_path / "run", overrides=settings)
    assert read(run.model / "model.json")["round"] == kept
