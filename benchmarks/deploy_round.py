"""The time that a deployment adds to a round of `detect` at three sites, beside FLARE's FedAvg.

Every party is a process, with mutual TLS on loopback, and no site trains: the time from one
round's start to the next at a site is then all overhead. Our sites do train their first round, so
that they have an optimiser's state to save in each later one. The data is simulated.
"""

import statistics
import tempfile
from itertools import pairwise
from pathlib import Path

import flare_fedavg
from deployment import Deployment, free_port

from wardround.tasks.detect.phantom import SCANNERS, write_site

TARGET_RATIO = 0.5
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
    """Seconds a round, and the megabytes that a site sends in one."""
    work = {"rounds": ROUNDS, "local_steps": 1, "validate_every": ROUNDS}
    settings = [f"recipe={recipe}", *(f"federation.{key}={value}" for key, value in work.items())]
    with Deployment(folder / "study.toml", settings, folder / recipe, ("-c", IDLE_SITE)) as running:
        running.start_all()
        running.finish()
    starts = [when for when, line in running.shown["a"] if line.startswith("Round ")]
    return median_gap(starts), running.rounds()[WARM_UP]["sites"]["a"]["bytes_up"] / 1e6


def main(folder):
    for seed, site in enumerate("abc"):
        write_site(folder / site, SCANNERS["north"], 8, seed)
    sites = "".join(f'sites.{site}.data = "{site}"\n' for site in "abc")
    (folder / "study.toml").write_text(f'task = "detect"\n{sites}')
    waits = {"as it comes": None, "polling every 0.2 s": 0.2, "polling every 0.02 s": 0.02}
    starts = flare_fedavg.round_starts(folder, free_port(), ROUNDS, waits.values())
    peer = dict(zip(waits, map(median_gap, starts), strict=True))
    for name, seconds in peer.items():
        print(f"FLARE's FedAvg, {name}, 12.0 MB up: {seconds:.3f} s a round", flush=True)
    for recipe in ("default", "paper"):
        seconds, megabytes = ours(folder, recipe)
        print(
            f"wardround, {recipe} recipe, {megabytes:.1f} MB up: {seconds:.3f} s a round, "
            f"{seconds / min(peer.values()):.2f} of FLARE's best"
        )
    print(f"Target: at most {TARGET_RATIO} of FLARE's, for the default recipe")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
