"""The time that a round adds to the training of three sites, beside FLARE's FedAvg.

Deployed, each party is a process, with mutual TLS on loopback. No site trains, so the time from one
round's start to the next is all overhead. Our sites do train their first round, so that they have
an optimiser's state to save in each later one. The data is simulated.
"""

import statistics
import sys
from itertools import pairwise
from pathlib import Path

from benchmarks.peers import flare_fedavg
from benchmarks.support.deployment import Deployment, free_port
from benchmarks.support.timing import cost_of_call, heading, row
from wardround.tasks.detect.phantom import SCANNERS, write_site

ROUNDS, WARM_UP = 15, 3
IDLE_SITE = """
import torch
from wardround.cli.commands import app
from wardround.core.task import Trained
from wardround.tasks.detect.learning import DetectLearner

def train(self, prepared, optimisers, work, honest=DetectLearner.train):
    if work.round == 1:
        return honest(self, prepared, optimisers, work)
    work.examples, work.losses = 1, [torch.zeros(())]
    return Trained(dict.fromkeys(self.parts, 1))

DetectLearner.train = train
app()
"""


def median_gap(starts):
    assert len(starts) == ROUNDS
    return statistics.median(later - earlier for earlier, later in pairwise(starts[WARM_UP:]))


def ours(folder, recipe):
    """Bytes that a site sends in a round, seconds a round, and the coordinator's memory."""
    work = {"rounds": ROUNDS, "local_steps": 1, "validate_every": ROUNDS}
    settings = [f"recipe={recipe}", *(f"federation.{key}={value}" for key, value in work.items())]
    with Deployment(folder / "study.toml", settings, folder / recipe, ("-c", IDLE_SITE)) as running:
        running.start_all()
        running.finish()
    starts = [when for when, line in running.shown["a"] if line.startswith("Round ")]
    sent = running.rounds()[WARM_UP]["sites"]["a"]["bytes_up"]
    return sent, median_gap(starts), running.peak_memory


def show(title, sent, seconds, memory):
    row(title, f"{sent / 1e6:.1f}", f"{seconds:.3f}", f"{memory / 1e9:.2f}")


def main(folder):
    for seed, site in enumerate("abc"):
        write_site(folder / site, SCANNERS["north"], 8, seed)
    sites = "".join(f'sites.{site}.data = "{site}"\n' for site in "abc")
    (folder / "study.toml").write_text(f'task = "detect"\n{sites}')
    heading("", "MB up", "Seconds a round", "GB at the coordinator")
    waits = {"as it comes": None, "polling every 0.02 s": 0.02}
    for compression, sent in (("fp32", 12e6), ("fp16", 6e6), ("int8", 3e6)):
        cost = cost_of_call("costs.core_cost", "seconds_a_round", compression, folder / compression)
        show(f"`train`, {compression}", sent, float(cost.said), cost.gigabytes * 1e9)
    for name, wait in waits.items():
        starts, memory = flare_fedavg.simulated_round_starts(folder, ROUNDS, wait)
        show(f"*FLARE's simulator, {name}*", 12e6, median_gap(starts), memory)
    for recipe in ("default", "paper"):
        show(f"Deployed `detect`, `{recipe}`", *ours(folder, recipe))
    deployed = flare_fedavg.round_starts(folder, free_port(), ROUNDS, waits.values())
    for name, (starts, memory) in zip(waits, deployed, strict=True):
        show(f"*Deployed FLARE, {name}*", 12e6, median_gap(starts), memory)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
