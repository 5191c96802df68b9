"""How soon the default recipe reaches the validation score of the paper recipe's final model.

The paper recipe is trained by wardround. The stock stack's time for it is that run's examples at
the stock step's pace, and so leaves out reading, validation and averaging.
"""

import ast
import logging
import statistics
import sys
import time
from contextlib import suppress
from pathlib import Path

import wardround
from benchmarks.support import simulated
from benchmarks.support.timing import cost_of_call, heading, row
from wardround.core.progress import Silent
from wardround.core.registry import find_task
from wardround.report.run_record import RunRecord

STUDIES = {"detect": "ultrasound.toml", "classify": "chest.toml", "synthesize": "head-neck.toml"}
# Pix2Pix at its own size of 256 would take half a day.
PAPER_SIZE = {"detect": 224, "classify": 224, "synthesize": 64}
VALIDATE_EVERY = {"detect": 4, "classify": 2, "synthesize": 2}


class Reached(BaseException):
    pass


class Watch(Silent):
    def __init__(self, goal, lower_is_better):
        self.goal, self.sign, self.round = goal, -1 if lower_is_better else 1, "never"

    def say(self, text):
        if ": validation " in text and self.sign * (float(text.split()[-1]) - self.goal) >= 0:
            self.round = text.split()[1]
            raise Reached


def measure(task, scratch):
    study, size = (scratch / "studies" / STUDIES[task]).resolve(), PAPER_SIZE[task]
    metric, measure = next(iter(find_task(task).metrics.items()))
    started = time.perf_counter()
    settings = {"recipe": "paper", f"{task}.image_size": size}
    paper = RunRecord.read(wardround.train(study, scratch / task, overrides=settings).folder)
    own_seconds = time.perf_counter() - started
    kept = paper.rounds[paper.model["round"] - 1]["sites"].values()
    scores = (site["validation"][metric] for site in kept)
    goal = statistics.mean(score for score in scores if score is not None)
    examples = sum(site["examples"] for line in paper.rounds for site in line["sites"].values())
    simulated.write_site(task, scratch / f"{task}-batch", 1 if task == "synthesize" else 32)
    arguments = task, scratch / f"{task}-batch", examples, size, False
    stock = sum(ast.literal_eval(cost_of_call("peers.runners", "stock_training", *arguments).said))
    watch, started = Watch(goal, measure.lower_is_better), time.perf_counter()
    with suppress(Reached):
        often = {"federation.validate_every": VALIDATE_EVERY[task]}
        wardround.train(study, scratch / f"{task}-default", overrides=often, progress=watch)
    seconds = time.perf_counter() - started
    row(
        f"`{task}`, {size} px",
        f"{measure.title} {goal:.{measure.digits}f}",
        *(f"{one:.0f}" for one in (own_seconds, stock, seconds)),
        watch.round,
        "" if watch.round == "never" else f"1/{stock / seconds:.0f}",
    )
    print(f"The paper recipe's test scores: {paper.metrics}", file=sys.stderr)


if __name__ == "__main__":
    logging.getLogger("wardround").setLevel(logging.ERROR)
    heading("", "`paper` reaches", "`paper`, s", "Stock, s", "`default`, s", "In round", "Of stock")
    for task in sys.argv[2:]:
        measure(task, Path(sys.argv[1]))
