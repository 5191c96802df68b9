"""A plug-in task whose model is a line, so that a round can be worked out by hand."""

import json
from dataclasses import dataclass

import torch
from PIL import Image
from torch import nn

from wardround.core.figures import Measure
from wardround.core.study import Section
from wardround.core.task import Learner, Scores, Task, Tile, Trained


class ToyOptions(Section):
    rate: float = 0.1
    batch_size: int = 1000
    adam: bool = False
    local_offset: bool = False


@dataclass
class ToyData:
    rows: dict
    notes = ()

    @property
    def fingerprint(self):
        return json.dumps(self.rows)

    def patients(self, split):
        return [f"{split}-{number}" for number in range(len(self.rows.get(split, [])))]

    def summary(self, min_patients):
        return {}


class ToyLearner(Learner):
    def __init__(self, options):
        self.options = options
        self.model = nn.ModuleDict({"line": nn.Linear(2, 1), "offset": nn.Linear(1, 1, bias=False)})
        for parameter in self.model.parameters():
            nn.init.zeros_(parameter)
        self.model.offset.requires_grad_(options.local_offset)
        self.parts = {"line": "shared", "offset": "local" if options.local_offset else "frozen"}

    def optimisers(self):
        kind = torch.optim.Adam if self.options.adam else torch.optim.SGD
        return {"all": kind(self.model.parameters(), lr=self.options.rate)}

    def loss(self, rows):
        guess = self.model.line(rows[:, :2])[:, 0] + self.model.offset.weight[0]
        return (guess - rows[:, 2]).square().mean() / 2

    def train(self, data, optimisers, work):
        rows = torch.tensor(data.rows["train"])
        for batch in work.batches(len(rows), self.options.batch_size):
            work.step(optimisers.values(), lambda cases: self.loss(rows[cases]), batch)
        return Trained({"line": work.examples})

    def score(self, data, split, calibration, min_patients):
        rows = torch.tensor(data.rows[split])
        error = float(self.loss(rows))
        review = ToyReview([float(self.loss(row[None])) for row in rows])
        return Scores({"error": error}, merit=-error, review=review)


@dataclass
class ToyReview:
    by_case: list

    def resample(self, counts):
        return {"error": counts @ self.by_case / counts.sum(1)}

    def decisive_patients(self):
        return None

    def plots(self):
        return []

    def errors(self):
        return self.by_case

    def draw(self, index):
        return Tile(Image.new("L", (4, 4)), f"Row {index}")


class ToyTask(Task):
    """A line."""

    options = ToyOptions
    private_defaults = {}  # noqa: RUF012
    metrics = {"error": Measure("Error", lower_is_better=True, judged=True)}  # noqa: RUF012
    ablations = {"Adam": {"toy.adam": True}, "SGD": {"toy.adam": False}}  # noqa: RUF012

    @property
    def recipes(self):
        exact = {"local_steps": 1, "compression": "fp32"}
        return {"default": {"federation": exact, "compute": {"precision": "fp32"}}}

    def read_site(self, options, site, progress):
        return ToyData(json.loads((site.data / "rows.json").read_text()))

    def pool(self, sites):
        return ToyData({s: [r for site in sites for r in site.rows[s]] for s in ("train", "val")})

    def learner(self, options, plan, runtime):
        return ToyLearner(options)
