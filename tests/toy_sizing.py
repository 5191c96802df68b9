"""Lend the toy task a plan that follows the data."""

import json

from toy_task import ToyTask

from wardround.federation.coordinator import Coordinator


def sized_for(options, size):
    """Sixty cases get six rounds, or twelve on a GPU."""
    rounds = size.total // 10 * (2 if size.on_gpu else 1)
    toy = {"adam": size.total > 40, "batch_size": 8}
    return {"federation": {"rounds": rounds, "local_steps": 2}, "toy": toy}


def lend(monkeypatch, plan=sized_for):
    monkeypatch.setattr(ToyTask, "sized_for", staticmethod(plan), raising=False)


def without_rounds(study):
    study.write_text(study.read_text().replace("rounds = 3\n", ""))
    return study


def stop_after(monkeypatch, number):
    honest = Coordinator.run_round

    def run_round(self, state, update_format):
        if state.round == number:
            raise KeyboardInterrupt
        return honest(self, state, update_format)

    monkeypatch.setattr(Coordinator, "run_round", run_round)


def read(file):
    return json.loads(file.read_text())


def rounds_in(folder):
    return [json.loads(line) for line in (folder / "rounds.jsonl").read_text().splitlines()]
