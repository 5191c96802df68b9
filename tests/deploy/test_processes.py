"""The commands as hospitals run them: a process each, and real signals."""

import json
import signal
import subprocess
import sys
import time

import pytest

import wardround

SETTINGS = ["federation.rounds=5", "federation.local_steps=3", "compute.device=cpu"]


def outcome(folder):
    return (folder / "model/model.safetensors").read_bytes(), (folder / "metrics.json").read_text()


def hashes(folder):
    return [json.loads(r)["sha256"] for r in (folder / "rounds.jsonl").read_text().splitlines()]


@pytest.fixture
def start(small_phantom_study, tmp_path):
    processes = []

    def run(verb, *words):
        words = [*words, *(word for setting in SETTINGS for word in ("--set", setting))]
        with (tmp_path / "shown.txt").open("ab") as shown:
            process = subprocess.Popen(
                [sys.executable, "-m", "wardround", verb, small_phantom_study, *words],
                cwd=tmp_path,
                stdout=shown,
                stderr=shown,
                # A test runner in the background passes on that Ctrl-C is ignored.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        processes.append(process)
        return process

    yield run
    for process in processes:
        process.kill()
        process.wait()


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
    north.wait()
    north = join("north")
    wait_until_shown("Round 4 of 5\n")
    coordinator.kill()
    coordinator.wait()
    assert unseen.wait(300) == 1
    coordinator, unseen = serve(), join("unseen")

    trained = wardround.train(small_phantom_study, tmp_path / "trained", overrides=SETTINGS).folder
    assert [process.wait(300) for process in (coordinator, north, south, unseen)] == [0] * 4
    assert "Traceback" not in (tmp_path / "shown.txt").read_text()
    assert hashes(tmp_path / "run") == hashes(trained)
    for folder in ("run", "wardround-north", "wardround-south", "wardround-unseen"):
        assert outcome(tmp_path / folder) == outcome(trained)
