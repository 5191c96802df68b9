"""What the core does for any task: it lets batches load ahead, and withholds small subgroups."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from toy_task import ToyLearner

import wardround
from wardround.core.cache import Cache
from wardround.core.privacy.min_patients import SubgroupFigure
from wardround.core.task import Learner, Trained

SETTINGS = {"federation.local_steps": 5, "toy.batch_size": 4}


@pytest.mark.parametrize("privacy", [{}, {"epsilon": 8, "patients_per_step": 4}])
def test_loading_ahead_on_threads_gives_the_same_model(toy_study, tmp_path, monkeypatch, privacy):
    def train(self, data, optimisers, work):
        rows = torch.tensor(data.rows["train"])
        with Cache() as cache, ThreadPoolExecutor(2) as pool:

            def load(batch):
                cache.store({str(n): rows[n].numpy().tobytes() for n in batch})
                return batch

            def loss_of(cases):
                stored = [np.frombuffer(cache[str(n)], np.float32) for n in cases]
                return self.loss(torch.from_numpy(np.stack(stored)))

            batches = work.batches(len(rows), 4)
            for batch in pool.map(load, batches, buffersize=3):
                work.step(optimisers.values(), loss_of, batch)
        return Trained({"line": work.examples})

    # These optimisers follow the study's schedule, which must not run ahead with the batches.
    monkeypatch.setattr(ToyLearner, "optimisers", Learner.optimisers)
    monkeypatch.setattr(
        "wardround.federation.differential_privacy.ledger.new_secret", lambda: bytes(16)
    )
    # One site trains, because finding the noise for each size of site takes seconds.
    settings = SETTINGS | {
        "privacy": privacy,
        "sites.a.role": "external",
        "sites.b.role": "external",
    }
    in_turn = wardround.train(toy_study, tmp_path / "in-turn", overrides=settings)
    monkeypatch.setattr(ToyLearner, "train", train)
    assert (
        wardround.train(toy_study, tmp_path / "ahead", overrides=settings).metrics
        == in_turn.metrics
    )


def test_a_careless_task_discloses_no_small_subgroup(toy_study, tmp_path, monkeypatch):
    honest = ToyLearner.score
    groups = {
        "e/uncounted": 0.123456,
        "e/few": SubgroupFigure(0.123456, 4),
        "e/many": SubgroupFigure(0.5, 5),
    }

    def score(*given, **named):
        scores = honest(*given, **named)
        return replace(scores, metrics=scores.metrics | groups)

    monkeypatch.setattr(ToyLearner, "score", score)
    wardround.compare(toy_study, tmp_path / "out")
    run = wardround.train(toy_study, tmp_path / "run")
    assert [run.metrics["sites"]["a"][name] for name in groups] == [None, None, 0.5]
    shared = [*run.folder.glob("*.*"), *(tmp_path / "out").glob("*.*")]
    assert not any("0.123456" in file.read_text() for file in shared)
    own = wardround.evaluate(run.model, toy_study.parent / "a", tmp_path / "own")
    assert own["sites"]["a"]["e/uncounted"] == 0.123456
