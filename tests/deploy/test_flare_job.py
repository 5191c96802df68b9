"""A job in FLARE's simulator and in a provisioned deployment, with real processes on loopback."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from toy_indiscreet import MARKER

import wardround
from benchmarks.support.flare_network import PATIENCE, SERVER, FlareNetwork, kill_tree, wait_until

CONTROLLER = "wardround.engines.job.controller.JobController"
EXECUTOR = "wardround.engines.job.executor.JobExecutor"
SETTINGS = """
task = "indiscreet"
federation.rounds = 3
indiscreet.local_offset = true
"""


def outcome(folder):
    return (folder / "model/model.safetensors").read_bytes(), (folder / "metrics.json").read_text()


def everything_in(folder):
    """The content of all files, and of the archives in which the server keeps ended jobs."""
    content = b""
    for path in filter(Path.is_file, folder.rglob("*")):
        content += path.read_bytes()
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                content += b"".join(map(archive.read, archive.namelist()))
    return content.decode(errors="replace")


@pytest.fixture
def study(toy_study, tmp_path, monkeypatch):
    info = tmp_path / "plugins/indiscreet-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: indiscreet\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[wardround.tasks]\nindiscreet = toy_indiscreet:IndiscreetTask\n"
    )
    monkeypatch.syspath_prepend(info.parent)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(filter(None, sys.path)))
    toy_study.write_text(SETTINGS + "".join(f'sites.{s}.data = "{s}"\n' for s in "abc"))
    wardround.job(toy_study, tmp_path / "job")
    return toy_study


@pytest.fixture
def expected(study, tmp_path):
    with pytest.warns(match=MARKER):
        run = wardround.train(study, tmp_path / "trained")
    record = json.loads((run.folder / "run.json").read_text())
    assert record["study"]["privacy"]["secure_aggregation"]
    return outcome(run.folder)


def simulate(folder, *words, **variables):
    """Return the simulator's exit status and what it printed."""
    (folder / "simulator/local").mkdir(parents=True)
    allowed = {"format_version": 2, "class_allow_list": [CONTROLLER, EXECUTOR]}
    (folder / "simulator/local/resources.json").write_text(json.dumps(allowed))
    command = ["-m", "nvflare.private.fed.app.simulator.simulator", "job", "-w", "simulator"]
    with (folder / "shown.txt").open("wb") as shown:
        process = subprocess.Popen(
            [sys.executable, *command, *words],
            cwd=folder,
            env=os.environ | variables,
            stdout=shown,
            stderr=shown,
        )
    try:
        return process.wait(PATIENCE), (folder / "shown.txt").read_text()
    finally:
        kill_tree(process)


def test_the_simulator_gives_the_model_of_train(study, expected, tmp_path):
    variables = {"WARDROUND_STUDY": str(study), "WARDROUND_OUT": str(tmp_path / "out")}
    status, shown = simulate(tmp_path, "--threads", "3", **variables)
    assert status == 0, shown
    for party in ("coordinator", *"abc"):
        assert outcome(tmp_path / "out" / party) == expected
    assert (tmp_path / "out/coordinator/report.html").exists()
    assert MARKER not in shown + everything_in(tmp_path / "simulator")


@pytest.mark.filterwarnings("ignore:ssl_context is deprecated")
def test_a_provisioned_job_continues_after_kills_and_tells_flare_nothing(
    study, expected, tmp_path, port
):
    def start(party):
        """Each party has its own study file, which names only its own data, and its own folder."""
        own = tmp_path / f"study-at-{party}.toml"
        sites = [f'sites.{s}.data = "{s}"' if s == party else f"sites.{s} = {{}}" for s in "abc"]
        own.write_text(SETTINGS + "\n".join(sites))
        variables = {"WARDROUND_STUDY": str(own), "WARDROUND_OUT": str(tmp_path / f"at-{party}")}
        network.start(party, os.environ | variables)

    run = tmp_path / f"at-{SERVER}/coordinator"
    classes = {SERVER: [CONTROLLER]} | {site: [EXECUTOR] for site in "abc"}
    with FlareNetwork(tmp_path / "flare", port, classes) as network:
        for party in (SERVER, *"abc"):
            start(party)
        (tmp_path / "b/hold-in-2").touch()
        (tmp_path / "c/fail-in-2").touch()
        network.submit(tmp_path / "job")
        wait_until((tmp_path / "b/held").exists)
        wait_until(lambda: "'c' has stopped with an error" in run.with_suffix(".log").read_text())

        # The admin aborts nothing, and the sites a and c are not restarted.
        for party in (SERVER, "b"):
            network.kill(party)
            start(party)
        (tmp_path / "b/hold-in-2").unlink()
        (tmp_path / "c/fail-in-2").unlink()
        assert network.final_status(network.submit(tmp_path / "job")) == "FINISHED:COMPLETED"

    assert "Continuing after round 1" in run.with_suffix(".log").read_text()
    for folder in (run, *(tmp_path / f"at-{site}" / site for site in "abc")):
        assert outcome(folder) == expected
    own_log = tmp_path / "at-c/c.log"
    assert own_log.stat().st_mode & 0o777 == 0o600
    for way in ("printed", "written", "warned", "logged", "raised"):
        assert f"{MARKER}-{way}.dcm" in own_log.read_text()
    at_flare = everything_in(tmp_path / "flare")
    assert "'c' has stopped with an error" in at_flare
    assert "RuntimeError: cannot use" not in at_flare and "study-at-" not in at_flare
    assert MARKER not in at_flare + everything_in(run.parent)
