"""The commands as hospitals run them: a process each, and real signals."""

import json
import signal
import time
from contextlib import ExitStack

import pytest
from forked_commands import Command

import wardround

SETTINGS = ["federation.rounds=5", "federation.local_steps=3", "compute.device=cpu"]


def outcome(folder):
    return (folder / "model/model.safetensors").read_bytes(), (folder / "metrics.json").read_text()


def hashes(folder):
    return [json.loads(r)["sha256"] for r in (folder / "rounds.jsonl").read_text().splitlines()]


@pytest.fixture
def start(small_phantom_study, tmp_path):
    def run(verb, *words):
        words = [*words, *(word for setting in SETTINGS for word in ("--set", setting))]
        command = Command([verb, small_phantom_study, *words], tmp_path, tmp_path / "shown.txt")
        return running.enter_context(command)

    with ExitStack() as running:
        yield run


def test_a_killed_site_and_then_a_killed_coordinator_change_nothing(
    small_phantom_study, tmp_path, port, start
):
    wardround.provision(small_phantom_study, "localhost", port, tmp_path / "kits")

    def serve():
        return start("serve", "--kit", "kits/coordinator", "--out", "run")

    def join(site):
        return start("join", "--kit", f"kits/{site}", "--data", small_phantom_study.parent / site)

    def wait_until_shown(text, times=1):
        deadline = time.monotonic() + 300
        while (shown := (tmp_path / "shown.txt").read_text()).count(text) < times:
            assert time.monotonic() < deadline and "Error" not in shown, shown
            time.sleep(0.005)

    north, coordinator, south, unseen = join("north"), serve(), join("south"), join("unseen")
    wait_until_shown("Round 2 of 5\n")
    # Ctrl-C. The study cannot end until this site is back.
    unseen.send_signal(signal.SIGINT)
    north.kill()
    north = join("north")
    wait_until_shown("Round 4 of 5\n")
    coordinator.kill()
    assert unseen.wait() == 1
    coordinator, unseen = serve(), join("unseen")

    trained = wardround.train(small_phantom_study, tmp_path / "trained", overrides=SETTINGS).folder
    assert [process.wait() for process in (coordinator, north, south, unseen)] == [0] * 4
    assert "Traceback" not in (tmp_path / "shown.txt").read_text()
    assert hashes(tmp_path / "run") == hashes(trained)
    for folder in ("run", "wardround-north", "wardround-south", "wardround-unseen"):
        assert outcome(tmp_path / folder) == outcome(trained)
