import json
import re
import subprocess
import sys
import time
import zipfile
from pathlib import Path

import pytest
from toy_task import ToyLearner
from typer.testing import CliRunner

import wardround
from wardround.cli import terminal_progress
from wardround.cli.commands import app
from wardround.core.files import locked
from wardround.core.progress import Progress
from wardround.report.status.history import seconds_left
from wardround.report.status.page import status_page
from wardround.workflows.comparison.comparing_site import ComparingSite
from wardround.workflows.runs import watcher
from wardround.workflows.runs.relayed_progress import RelayedProgress

STORED = Path(__file__).parents[1] / "stored"
SIX_ROUNDS = ["federation.rounds=6", "federation.local_steps=2"]


def command(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def wait_for(look):
    deadline = time.monotonic() + 120
    while not (found := look()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


@pytest.fixture
def in_round_3(monkeypatch):
    """Call a function once, when site b has done half of round 3."""
    monkeypatch.setattr(watcher, "_SECONDS_BETWEEN_BEATS", 0.01)
    monkeypatch.setattr(watcher, "_SECONDS_BETWEEN_PAGES", 0)
    monkeypatch.setattr(watcher, "_PAGES_SHARE_OF_A_CORE", 1)
    honest, calls = ToyLearner.loss, []

    def loss(self, rows):
        if len(rows) == 20:
            calls.append(self)
            if len(calls) == 6:
                then[0]()
        return honest(self, rows)

    then = []
    monkeypatch.setattr(ToyLearner, "loss", loss)
    return then.append


@pytest.fixture
def stopped(toy_study, tmp_path, in_round_3):
    def interrupt():
        raise KeyboardInterrupt

    in_round_3(interrupt)
    with pytest.raises(KeyboardInterrupt):
        wardround.train(toy_study, tmp_path / "run", overrides=SIX_ROUNDS)
    return tmp_path / "run"


def test_a_running_study_is_shown_and_its_report_replaces_the_page(toy_study, tmp_path, in_round_3):
    folder, seen = tmp_path / "run", {}

    def look():
        page = folder / "report.html"
        wait_for(lambda: all(t in page.read_text() for t in ("2 of 6", "training, 50%")))
        seen.update(page=page.read_text(), status=wardround.status(folder))
        seen.update(text=command("status", folder).stdout)

    in_round_3(look)
    run = wardround.train(toy_study, folder, overrides=SIX_ROUNDS)
    status, second = seen["status"], json.loads(lines_of(folder)[1])
    assert (status.state, status.stage, status.round, status.rounds) == (
        "running",
        "training",
        2,
        6,
    )
    assert [(s.doing, s.done) for s in status.sites.values()] == [
        ("", None),
        ("training", 0.5),
        ("", None),
    ]
    assert status.seconds_left > 0
    score = f"{second['sites']['c']['validation']['error']:.3f} (round 2)"
    assert score in seen["text"] and score in seen["page"]
    assert seen["page"].count("<polyline") == 6 and 'http-equiv="refresh"' in seen["page"]

    assert "Learning curves" in run.report.read_text() and "refresh" not in run.report.read_text()
    assert wardround.status(folder).state == "finished" and not (folder / "status.json").exists()
    assert f"{run.metrics['sites']['a']['error']:.3f}" in command("status", folder).stdout


def lines_of(folder):
    return (folder / "rounds.jsonl").read_text().splitlines()


def test_a_stopped_run_says_so_and_gets_its_report_once_resumed(toy_study, stopped, monkeypatch):
    status = wardround.status(stopped)
    assert (status.state, status.ending, status.round) == ("stopped", "interrupted", 2)
    assert "Stopped: 2 of 6" in (stopped / "report.html").read_text()
    monkeypatch.setattr(terminal_progress, "_SECONDS_BETWEEN_LOG_LINES", -1)
    sets = [word for setting in SIX_ROUNDS for word in ("--set", setting)]
    log = command("train", toy_study, "--out", stopped, *sets).output
    assert "Learning curves" in (stopped / "report.html").read_text()
    assert re.findall(r"Training, (\d+)%", log) == ["50", "67", "83"]
    assert all(re.match(r"\d{4}-\d\d-\d\d \d\d:\d\d:\d\d ", line) for line in log.splitlines())


def test_a_run_is_not_finished_before_its_comparison(toy_study, tmp_path, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    folder, tests = tmp_path / "run", {"evaluate": [str(tmp_path / "run/model")]}
    with monkeypatch.context() as patch:
        patch.setattr(ComparingSite, "_scores", interrupt)
        for out, overrides in ((folder, {"compare_with_local": True}), (tmp_path / "test", tests)):
            with pytest.raises(KeyboardInterrupt):
                wardround.train(toy_study, out, overrides=overrides)
    assert "while comparing" in command("status", folder).stdout
    assert "Stopped: a test of given models" in command("status", tmp_path / "test").stdout
    run = wardround.train(toy_study, tmp_path / "test", overrides=tests)
    assert wardround.status(run.folder).state == "finished"
    assert "refresh" not in run.report.read_text()
    assert not wardround.check(toy_study, tmp_path / "checked", overrides=tests).plan


def test_a_dead_or_silent_process_is_not_running(stopped):
    file = stopped / "status.json"
    beat = json.loads(file.read_text()) | {"ending": None, "time": time.time()}

    def state(**changes):
        file.write_text(json.dumps(beat | changes))
        return wardround.status(stopped).state

    with subprocess.Popen(["sleep", "100"]) as process:
        assert state(pid=process.pid) == "running"
        assert state(pid=process.pid, time=time.time() - 100) == "silent"
        process.kill()
        assert wait_for(lambda: state(pid=process.pid) == "killed")
    assert state(pid=process.pid) == "killed"
    assert state(pid=process.pid, machine="another") == "running"
    file.write_text("")
    assert (wardround.status(stopped).state, wardround.status(stopped).round) == ("stopped", 2)


def test_an_errors_text_is_in_neither_file(toy_study, tmp_path, in_round_3):
    def fail():
        raise wardround.InputError("jane.dcm")

    in_round_3(fail)
    with pytest.raises(wardround.InputError, match="jane"):
        wardround.train(toy_study, tmp_path / "run", overrides=SIX_ROUNDS)
    assert wardround.status(tmp_path / "run").ending == "failed"
    for name in ("status.json", "report.html"):
        assert "jane" not in (tmp_path / "run" / name).read_text()


def test_a_run_goes_on_if_its_status_cannot_be_written(toy_study, tmp_path, monkeypatch):
    expected = wardround.train(toy_study, tmp_path / "whole")
    monkeypatch.setattr(watcher, "_replace", lambda file, text: 1 / 0)
    run = wardround.train(toy_study, tmp_path / "run")
    assert run.metrics == expected.metrics and "Learning curves" in run.report.read_text()


def test_stored_runs_are_read_without_pytorch_and_left_as_they_are(tmp_path):
    with zipfile.ZipFile(STORED / "deployment-1.zip") as archive:
        archive.extractall(tmp_path)
    before = {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*")}
    found = {
        name: wardround.status(tmp_path / name)
        for name in ("unfinished/coordinator", "unfinished/a", "finished/coordinator", "finished/b")
    }
    assert [(s.state, s.site, list(s.sites)) for s in found.values()] == [
        ("stopped", None, ["a", "b", "c"]),
        ("stopped", "a", ["a"]),
        ("finished", None, ["a", "b", "c"]),
        ("finished", "b", ["b"]),
    ]
    assert found["unfinished/coordinator"].round == 2
    script = f"""import sys
from wardround.cli.commands import app
app(["status", r"{tmp_path}/unfinished/coordinator"], standalone_mode=False)
sys.exit("torch" in sys.modules)"""
    assert b"Stopped: 2 of" in subprocess.check_output([sys.executable, "-c", script])
    assert before == {file: file.stat().st_mtime_ns for file in tmp_path.rglob("*")}
    with locked(tmp_path / "unfinished/a/.wardround-lock"):
        assert wardround.status(tmp_path / "unfinished/a").state == "running"


def test_a_wrong_folder_is_named(stopped):
    for folder, hint in (
        (stopped.parent, f"Try {stopped}"),
        (stopped / "sites", f"Try {stopped}"),
        (stopped / "nowhere", "There is no folder"),
    ):
        result = command("status", folder)
        assert result.exit_code == 2 and hint in result.stderr
    (stopped / "rounds.jsonl").write_text("[]\n")
    assert "damaged" in command("status", stopped).stderr


def test_reasons_are_shown_as_text(stopped):
    last = json.loads(lines_of(stopped)[-1]) | {"rejected": {"c": "it did not answer in time"}}
    (stopped / "rounds.jsonl").write_text(json.dumps(last) + '\n{"round": 3, "si')
    begun = json.loads((stopped / "run.json").read_text()) | {"set_aside": {"a": "<b>[red]odd"}}
    (stopped / "run.json").write_text(json.dumps(begun))
    text, page = command("status", stopped).stdout, status_page(wardround.status(stopped))
    assert "a is set aside: <b>[red]odd" in text and "a is set aside: &lt;b&gt;[red]odd" in page
    assert "c was left out of the last round: it did not answer in time" in text


def test_the_time_left_counts_validations_but_not_an_outage():
    seconds = [10, 10, 40, 10, 5000, 40, 10]
    rounds = [{"round": number, "seconds": one} for number, one in enumerate(seconds, 1)]
    assert seconds_left(rounds, 11, validate_every=3) == 10 + 40 + 10 + 40


def test_a_sites_fraction_grows_over_several_bars_and_restarts_with_a_request():
    told = []
    relayed = RelayedProgress(Progress(), told.append)

    def work(request):
        for bar in (relayed.bar, relayed.last_bar):
            with bar("Work", 2) as advance:
                with relayed.last_bar("A step", 1) as inner:
                    inner(1)
                advance(1)
                advance(1)

    for _ in range(2):
        relayed.anew_for(work)(b"")
    assert told == [0, 0.25, 0.5, 0.5, 0.75, 1] * 2
