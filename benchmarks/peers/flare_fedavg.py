"""FLARE's own FedAvg on loopback: provisioned kits, mutual TLS, and sites that train nothing."""

import json
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
from nvflare.apis.executor import Executor
from nvflare.app_common.abstract.fl_model import FLModel
from nvflare.app_common.utils.fl_model_utils import FLModelUtils
from nvflare.fuel.flare_api.flare_api import new_secure_session

from benchmarks.support.timing import cost_of_python

SITES, ADMIN = ("a", "b", "c"), "admin@example.org"
_BUILDERS = ("workspace.Workspace", "static_file.StaticFile", "cert.Cert", "signature.Signature")


class Idle(Executor):
    """Notes when each round reaches it, and replies with 12 MB, which become the model."""

    def __init__(self, log):
        super().__init__()
        self._log = Path(log)
        self._weights = {f"layer{n}": np.ones(100_000, np.float32) for n in range(30)}

    def execute(self, task_name, shareable, fl_ctx, abort_signal):
        if fl_ctx.get_identity_name() == SITES[0]:
            with self._log.open("a") as log:
                print(time.monotonic(), file=log)
        return FLModelUtils.to_shareable(FLModel(params=self._weights))


def round_starts(folder, port, rounds, waits):
    """For each of `waits`, when the rounds began, and the server's peak of private memory.

    A wait is FLARE's polling; None is its own.
    """
    held = []

    def note_memory(*_):
        with suppress(psutil.NoSuchProcess):
            held.append(
                sum(p.memory_full_info().uss for p in [server, *server.children(recursive=True)])
            )
        return True

    with deployed(folder, port) as (session, server):
        starts = []
        for number, wait in enumerate(waits):
            job = folder / f"job{number}"
            _write_job(job, rounds, wait)
            session.monitor_job(session.submit_job(str(job)), timeout=600, cb=note_memory)
            starts.append((_starts(job), max(held)))
            held.clear()
        return starts


@contextmanager
def deployed(folder, port, allowed=()):
    """Start all parties, with more `allowed` classes. Yield the admin's session and the server."""
    kits = _provision(folder, port)
    for file in kits.glob("*/local/resources.json*"):
        resources = json.loads(file.read_text())
        resources.get("class_allow_list", []).extend(allowed)  # the admin's kit has none
        file.write_text(json.dumps(resources))
    processes = [_start(kits / "localhost", "server")]
    processes += [_start(kits / site, "client", f"uid={site}") for site in SITES]
    try:
        session = new_secure_session(ADMIN, str(kits / ADMIN), timeout=120)
        yield session, psutil.Process(processes[0].pid)
        session.close()
    finally:
        for process in processes:
            for each in [*psutil.Process(process.pid).children(recursive=True), process]:
                with suppress(psutil.NoSuchProcess):
                    each.kill()
            process.wait()


def simulated_round_starts(folder, rounds, wait):
    """In FLARE's simulator, with a thread for each site. The memory is its largest process's."""
    job = folder / f"simulated-{wait}"
    _write_job(job, rounds, wait)
    words = [job, "-w", f"{job}-workspace", "-c", ",".join(SITES), "-t", len(SITES)]
    cost = cost_of_python("-m", "nvflare.private.fed.app.simulator.simulator", *words)
    return _starts(job), cost.gigabytes * 1e9


def _starts(job):
    return [float(line) for line in (job / "starts.txt").read_text().split()]


def _provision(folder, port):
    participants = [
        {"name": "localhost", "type": "server", "fed_learn_port": port},
        *({"name": site, "type": "client"} for site in SITES),
        {"name": ADMIN, "type": "admin", "role": "project_admin"},
    ]
    project = {
        "api_version": 3,
        "name": "peer",
        "participants": [participant | {"org": "x"} for participant in participants],
        "builders": [{"path": f"nvflare.lighter.impl.{name}Builder"} for name in _BUILDERS],
    }
    (folder / "project.yml").write_text(json.dumps(project))
    command = [sys.executable, "-m", "nvflare.lighter.provision", "-p", "project.yml", "-w", "."]
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    kits = folder / "peer" / "prod_00"
    resources = (kits / "localhost/local/resources.json.default").read_text()
    (kits / "localhost/local/resources.json").write_text(
        resources.replace("/tmp/nvflare", str(folder))
    )
    return kits


def _start(kit, role, *settings):
    module = f"nvflare.private.fed.app.{role}.{role}_train"
    settings = ["secure_train=true", "org=x", "config_folder=config", *settings]
    return subprocess.Popen(
        [sys.executable, "-m", module, "-m", kit, "-s", f"fed_{role}.json", "--set", *settings],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )


def _write_job(job, rounds, wait):
    options = {"num_clients": len(SITES), "num_rounds": rounds, "model": {"none": 0}}
    options |= {"persistor_id": ""} | ({"task_check_period": wait} if wait else {})
    fedavg = {"id": "fedavg", "path": "nvflare.app_common.workflows.fedavg.FedAvg", "args": options}
    polling = {"server": {"task_request_interval": wait}} if wait else {}
    idle = {"path": "benchmarks.peers.flare_fedavg.Idle", "args": {"log": str(job / "starts.txt")}}
    files = {
        "meta.json": {"name": job.name, "deploy_map": {"app": ["@ALL"]}, "min_clients": len(SITES)},
        "app/config/config_fed_server.json": {"format_version": 2, "workflows": [fedavg]} | polling,
        "app/config/config_fed_client.json": {
            "format_version": 2,
            "executors": [{"tasks": ["train"], "executor": idle}],
        },
    }
    for part in ("app/config", "app/custom"):
        (job / part).mkdir(parents=True)
    for name, content in files.items():
        (job / name).write_text(json.dumps(content))
    shutil.copytree(Path(__file__).parents[1], job / "app/custom/benchmarks")
