"""FLARE's own FedAvg on loopback: provisioned kits, mutual TLS, and sites that train nothing."""

import json
import shutil
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import psutil
from nvflare.apis.executor import Executor
from nvflare.app_common.abstract.fl_model import FLModel
from nvflare.app_common.utils.fl_model_utils import FLModelUtils

from benchmarks.support.flare_network import SERVER, FlareNetwork
from benchmarks.support.timing import cost_of_python

SITES = ("a", "b", "c")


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

    with deployed(folder, port) as network:
        server, starts = psutil.Process(network.processes[SERVER].pid), []
        for number, wait in enumerate(waits):
            job = folder / f"job{number}"
            _write_job(job, rounds, wait)
            network.final_status(network.submit(job), note_memory)
            starts.append((_starts(job), max(held)))
            held.clear()
        return starts


@contextmanager
def deployed(folder, port, allowed=()):
    """Yield a network whose parties all run, with more `allowed` classes."""
    classes = dict.fromkeys((SERVER, *SITES), allowed)
    with FlareNetwork(folder / "flare", port, classes, shipped_code=True) as network:
        for party in classes:
            network.start(party)
        yield network


def simulated_round_starts(folder, rounds, wait):
    """In FLARE's simulator, with a thread for each site. The memory is its largest process's."""
    job = folder / f"simulated-{wait}"
    _write_job(job, rounds, wait)
    words = [job, "-w", f"{job}-workspace", "-c", ",".join(SITES), "-t", len(SITES)]
    cost = cost_of_python("-m", "nvflare.private.fed.app.simulator.simulator", *words)
    return _starts(job), cost.gigabytes * 1e9


def _starts(job):
    return [float(line) for line in (job / "starts.txt").read_text().split()]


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
