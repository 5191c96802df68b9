"""The core's own time in a round: three sites, a 12 MB model, and training that does nothing.

Everything else is real: messages, checks, averaging, hashing, and saving all state to disk.
State is saved while the next site trains, so a pause stands for training, and is taken off again.
"""

import time
from pathlib import Path
from types import SimpleNamespace

import torch
from torch import nn

from wardround.core.cache import Cache
from wardround.core.figures import Measure
from wardround.core.files import make_folder
from wardround.core.progress import Progress
from wardround.core.runtime import choose_runtime
from wardround.core.study import Compute, Federation, Privacy, Section, Site, Study
from wardround.core.task import Description, Scores, Trained
from wardround.engines.local import LocalEngine
from wardround.federation.coordinator import Coordinator
from wardround.federation.learners import Learners
from wardround.federation.site.handler import SiteHandler, SiteHost
from wardround.workflows.models.lineage import Lineage
from wardround.workflows.runs.run_folder import open_run
from wardround.workflows.runs.whole_study import run_study

ROUNDS, PAUSE_SECONDS = 30, 0.1


class IdleLearner:
    def __init__(self):
        layers = (nn.Linear(316, 316) for _ in range(30))
        self.model = nn.ModuleDict({"head": nn.Sequential(*layers)})
        self.parts = {"head": "shared"}

    def optimisers(self):
        return {}

    def prepare(self, data, cache, progress):
        return data

    def sums(self, data, min_patients):
        return {}

    def start_from(self, totals):
        pass

    def train(self, data, optimisers, work):
        for _ in work.batches(10, 10):
            time.sleep(PAUSE_SECONDS)
            work.losses.append(torch.zeros(()))
        return Trained({"head": work.examples})

    def score(self, data, split, calibration, min_patients):
        return Scores({"score": 1.0}, merit=1.0)


class Clock(Progress):
    """Each round is announced, so the gaps between announcements are whole rounds."""

    def __init__(self):
        self.times = []

    def say(self, text):
        self.times.append(time.perf_counter())


def seconds_a_round(compression, folder):
    folder = Path(folder)
    task = SimpleNamespace(
        metrics={"score": Measure("Score")},
        plan=lambda *_: {},
        learner=lambda *_: IdleLearner(),
        calibrate=lambda _: {},
        describe=lambda *_: Description(""),
    )
    data = SimpleNamespace(
        fingerprint="", notes=(), patients=lambda _: range(10), summary=lambda _: {}
    )
    federation = Federation(rounds=ROUNDS, local_steps=1, compression=compression)
    sites = {name: Site(data=folder / name) for name in "abc"}
    study = Study("idle", "default", 0, federation, Privacy(), Compute(), Section(), sites)
    learners, clock = Learners(study, task, choose_runtime("cpu")), Clock()
    with open_run(folder / "run", study, clock) as writer:
        handlers = {
            name: SiteHandler(
                name,
                data,
                Cache(),
                learners,
                SiteHost(make_folder(writer.run.site(name)), writer.saver),
                clock,
            ).handle
            for name in sites
        }
        coordinator = Coordinator(study, task, LocalEngine(handlers), clock, None, folder)
        run_study(study, task, coordinator, learners, writer, clock, Lineage())
    return (clock.times[-1] - clock.times[0]) / (ROUNDS - 1) - PAUSE_SECONDS * len(sites)
