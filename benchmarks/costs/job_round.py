"""The time of a masked round in a FLARE job, beside FLARE's own FedAvg with as many weights.

    python -m benchmarks.costs.job_round FOLDER

Three sites on loopback train nothing, so the time from one round's start to the next is overhead.
"""

import os
import statistics
import sys
import time
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import torch
from torch import nn

import wardround
from wardround.core.figures import Measure
from wardround.core.files import make_folder, write_json
from wardround.core.study import Section
from wardround.core.task import Learner, Scores, Task, Trained
from wardround.engines.job import CONTROLLER, EXECUTOR

SITES, ROUNDS, WARM_UP = "abc", 12, 2


class IdleLearner(Learner):
    def __init__(self):
        layers = (nn.Linear(316, 316) for _ in range(30))  # 12 MB
        self.model = nn.ModuleDict({"head": nn.Sequential(*layers)})
        self.parts = {"head": "shared"}

    def optimisers(self):
        return {}

    def train(self, data, optimisers, work):
        with data.starts.open("a") as log:
            print(time.monotonic(), file=log)
        for _ in work.batches(10, 10):
            work.losses.append(torch.zeros(()))
        for parameter in self.model.parameters():
            parameter.data += 1e-3  # a model that has not changed is not sent again
        return Trained({"head": work.examples})

    def score(self, data, split, calibration, min_patients):
        return Scores({"score": 1.0}, merit=1.0)


class IdleTask(Task):
    """Does nothing."""

    options = Section
    metrics = {"score": Measure("Score")}  # noqa: RUF012
    recipes = {"default": {}}  # noqa: RUF012

    def read_site(self, options, site, progress):
        return SimpleNamespace(
            starts=Path(os.environ["WARDROUND_OUT"]) / f"starts-{site.data.name}.txt",
            fingerprint="",
            notes=(),
            patients=lambda split: [f"{split}-{number}" for number in range(10)],
            summary=lambda _: {},
        )

    def learner(self, options, plan, runtime):
        return IdleLearner()


def write_job(folder):
    info = folder / "idle-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: idle\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[wardround.tasks]\nidle = benchmarks.costs.job_round:IdleTask\n"
    )
    sys.path.append(str(folder))
    os.environ["PYTHONPATH"] = os.pathsep.join([*sys.path, str(Path(__file__).parents[2])])
    os.environ["WARDROUND_STUDY"] = str(study := folder / "study.toml")
    study.write_text(
        f'task = "idle"\nfederation.rounds = {ROUNDS}\nfederation.validate_every = {ROUNDS}\n'
        'federation.compression = "fp32"\nfederation.local_steps = 1\n'
        + "".join(f'sites.{site}.data = "{site}"\n' for site in SITES)
    )
    for site in SITES:
        (folder / site).mkdir()
    return wardround.job(study, folder / "job")


def main(folder):
    # The parties import this file for its task, and should not pay for importing FLARE.
    from benchmarks.peers import flare_fedavg as peer
    from benchmarks.support.deployment import free_port
    from benchmarks.support.timing import cost_of_python, heading, row

    def show(title, starts):
        assert len(starts) == ROUNDS
        gaps = [later - earlier for earlier, later in pairwise(starts[WARM_UP:])]
        row(title, f"{statistics.median(gaps):.2f}", f"{os.getloadavg()[0]:.1f}")

    def our_starts():
        text = (Path(os.environ["WARDROUND_OUT"]) / "starts-a.txt").read_text()
        return [float(line) for line in text.split()][-ROUNDS:]  # a rehearsal may come first

    job, waits = write_job(folder), {"as it comes": None, "polling every 0.02 s": 0.02}
    heading("", "Seconds a round", "Load average")
    os.environ["WARDROUND_OUT"] = str(folder / "simulated")
    allowed = {"format_version": 2, "class_allow_list": [CONTROLLER, EXECUTOR]}
    write_json(make_folder(folder / "workspace/local") / "resources.json", allowed)
    words = [job, "-w", folder / "workspace", "-t", len(SITES)]
    cost_of_python("-m", "nvflare.private.fed.app.simulator.simulator", *words)
    show("Simulator, `job`", our_starts())
    for name, wait in waits.items():
        show(f"*Simulator, FedAvg {name}*", peer.simulated_round_starts(folder, ROUNDS, wait)[0])

    os.environ["WARDROUND_OUT"] = str(folder / "deployed")
    with peer.deployed(folder, free_port(), [CONTROLLER, EXECUTOR]) as network:
        network.final_status(network.submit(job))
    show("Deployed, `job`", our_starts())
    (folder / "fedavg").mkdir()
    deployed = peer.round_starts(folder / "fedavg", free_port(), ROUNDS, waits.values())
    for name, (starts, _) in zip(waits, deployed, strict=True):
        show(f"*Deployed, FedAvg {name}*", starts)


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
