import itertools
import json
import os
import signal
import time

import pytest
from forked_commands import Command

import wardround
from wardround.core.study.reading import read_study
from wardround.workflows.runs.run_folder import open_run

# Every kind of state at once: optimiser moments, a local part and a compression residual.
STATEFUL = {
    "toy": {"adam": True, "local_offset": True, "batch_size": 4},
    "federation": {"compression": "int8", "local_steps": 3},
    "privacy": {"secure_aggregation": False},
}
MASKED = {"toy": STATEFUL["toy"], "federation": {"local_steps": 3}}


def outcome(folder):
    rounds = [json.loads(line) for line in (folder / "rounds.jsonl").read_text().splitlines()]
    return (
        [(line["round"], line["sha256"]) for line in rounds],
        (folder / "model/model.safetensors").read_bytes(),
        (folder / "metrics.json").read_text(),
    )


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def interrupt_at_write(monkeypatch, number, error=KeyboardInterrupt):
    calls = itertools.count()

    def fsync(descriptor):
        if next(calls) == number:
            raise error

    monkeypatch.setattr(os, "fsync", fsync)


@pytest.mark.parametrize("settings", [STATEFUL, MASKED], ids=["plain", "masked"])
def test_an_interruption_at_every_write_changes_nothing(toy_study, tmp_path, monkeypatch, settings):
    # Each of the report's tables is a write like the last, and would cost two more trainings.
    monkeypatch.setattr("wardround.report.pages._write_tables", lambda *_, **__: {})
    expected = outcome(wardround.train(toy_study, tmp_path / "whole", overrides=settings).folder)
    for number in itertools.count():
        folder = tmp_path / f"broken-{number}"
        interrupt_at_write(monkeypatch, number)
        try:
            wardround.train(toy_study, folder, overrides=settings)
            break
        except KeyboardInterrupt:
            wardround.train(toy_study, folder, overrides=settings)
        assert outcome(folder) == expected
    assert number > 15


@pytest.fixture
def unfinished(toy_study, tmp_path, monkeypatch):
    interrupt_at_write(monkeypatch, 20)
    with pytest.raises(KeyboardInterrupt):
        wardround.train(toy_study, tmp_path / "run")
    return tmp_path / "run"


def test_a_torn_log_line_is_completed(toy_study, unfinished):
    log = unfinished / "rounds.jsonl"
    whole = log.read_bytes()
    log.write_bytes(whole[:-30])
    wardround.train(toy_study, unfinished)
    assert log.read_bytes().startswith(whole)
    assert [number for number, _ in outcome(unfinished)[0]] == [1, 2, 3]


def test_a_full_disk_is_named_and_costs_nothing(toy_study, tmp_path, monkeypatch):
    # Each of the report's tables is a write like the last, and would cost two more trainings.
    monkeypatch.setattr("wardround.report.pages._write_tables", lambda *_, **__: {})
    expected = outcome(wardround.train(toy_study, tmp_path / "whole", overrides=STATEFUL).folder)
    with monkeypatch.context() as patch:
        interrupt_at_write(patch, 9, OSError("No space left on device"))
        with pytest.raises(OSError, match="No space"):
            wardround.train(toy_study, tmp_path / "run", overrides=STATEFUL)
    assert (
        outcome(wardround.train(toy_study, tmp_path / "run", overrides=STATEFUL).folder) == expected
    )


def test_another_study_is_refused(toy_study, unfinished):
    before = contents(unfinished)
    with pytest.raises(wardround.InputError, match="seed was 0 and is now 1"):
        wardround.train(toy_study, unfinished, overrides=["seed=1"])
    assert contents(unfinished) == before


def test_changed_data_is_refused_but_moved_data_is_not(toy_study, unfinished):
    with pytest.raises(wardround.InputError, match="'a' has changed"):
        wardround.train(toy_study, unfinished, overrides=["sites.a.data=b"])
    (toy_study.parent / "a").rename(toy_study.parent / "moved")
    assert wardround.train(
        toy_study, unfinished, overrides=["sites.a.data=moved", "compute.device=cpu"]
    ).finished


def test_a_finished_run_is_left_alone(toy_study, tmp_path):
    run = wardround.train(toy_study, tmp_path / "run")
    before = contents(run.folder)
    wardround.train(toy_study, run.folder)
    with pytest.raises(wardround.InputError, match="another study"):
        wardround.train(toy_study, run.folder, overrides=["federation.rounds=4"])
    with pytest.raises(wardround.InputError, match="never overwritten"):
        wardround.evaluate(run.model, tmp_path / "a", run.folder)
    assert contents(run.folder) == before


def test_other_peoples_folders_are_not_written_to(toy_study, tmp_path):
    with pytest.raises(wardround.InputError, match="not empty"):
        wardround.train(toy_study, tmp_path)
    with pytest.raises(wardround.InputError, match="inside the data folder"):
        wardround.train(toy_study, tmp_path / "a" / "run")
    assert not (tmp_path / "a" / "run").exists()


def start_training(study, folder, *settings):
    """It prints to shown.txt, beside the folder."""
    changes = [word for setting in settings for word in ("--set", setting)]
    words = ["train", study, "--out", folder, *changes]
    return Command(words, folder.parent, folder.with_name("shown.txt"))


def test_a_second_process_is_refused(small_phantom_study, tmp_path):
    with open_run(
        tmp_path / "run", read_study(small_phantom_study), wardround.core.progress.Silent()
    ):
        assert start_training(small_phantom_study, tmp_path / "run").wait() == 2
    assert "Another process" in (tmp_path / "shown.txt").read_text()


@pytest.mark.parametrize("recipe", ["default", "paper"])
def test_a_detector_survives_real_signals_bit_for_bit(
    small_phantom_study, tmp_path, recipe, quick_reports
):
    settings = [f"recipe={recipe}", "federation.rounds=6", "compute.device=cpu"]
    expected = outcome(
        wardround.train(small_phantom_study, tmp_path / "whole", overrides=settings).folder
    )
    folder = tmp_path / "broken"
    for stop, once_there in (
        (signal.SIGINT, "sites/north/state.safetensors"),
        (signal.SIGKILL, "checkpoint/round-3.safetensors"),
    ):
        with start_training(small_phantom_study, folder, *settings) as process:
            while not (folder / once_there).exists() and process.is_running():
                time.sleep(0.002)
            process.send_signal(stop)
            assert process.wait()
        assert "Traceback" not in (tmp_path / "shown.txt").read_text()
        assert not (folder / "metrics.json").exists()
    wardround.train(small_phantom_study, folder, overrides=settings)
    assert outcome(folder) == expected
