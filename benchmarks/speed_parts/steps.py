"""Examples trained a second. The peers' batches are in memory, and ours are read and augmented.

In `classify` the peers run their frozen ResNet-50 in each step. Ours reads its cached features.
"""

import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.support import simulated
from benchmarks.support.timing import heading, race, row
from wardround.core.cache import Cache
from wardround.core.progress import Silent
from wardround.core.registry import find_task
from wardround.core.runtime import choose_runtime
from wardround.core.study.reading import read_study
from wardround.core.task_abilities import SummingLearner
from wardround.core.work import LocalWork

#: The task, its image size, the cases, the steps in a turn, and the turns.
RACES = [
    ("detect", 224, 40, 2, 15),
    ("classify", 224, 60, 1, 3),
    ("synthesize", 128, 1, 1, 7),
    ("synthesize", 256, 1, 1, 3),
]


def matrix_product(runtime):
    """Of the size that a transformer's are. It returns its GFLOP."""
    tokens, weight = torch.randn(2, 1536, 1536, device=runtime.device).to(runtime.dtype)

    def run():
        for _ in range(10):
            (tokens @ weight.T)[0, 0].item()
        return 10 * 2 * 1536**3 / 1e9

    return run


def ours(folder, settings, runtime):
    study = read_study(folder / "study.toml", settings)
    task = find_task(study.task)
    data = task.read_site(study.options, study.sites["site-0"], Silent())
    learner = task.learner(study.options, task.plan(study.options, {"": data.summary(1)}), runtime)
    prepared = learner.prepare(data, Cache(), Silent())
    if isinstance(learner, SummingLearner):
        learner.start_from(learner.sums(prepared, 1))
    optimisers, rng, anchors = learner.optimisers(), np.random.default_rng(0), {}
    if study.federation.algorithm == "fedprox":
        anchors = {p: p.detach().clone() for p in learner.model["generator"].parameters()}

    def run():
        work = LocalWork(study.federation, 1, runtime, rng, anchors, lambda _: None)
        learner.train(prepared, optimisers, work)
        work.losses[-1].item()
        return work.examples

    return run


def peers(task, site, runtime, size):
    """A step with PyTorch's defaults and, where bf16 is fast, one with autocast."""
    trainer = import_module(f"benchmarks.peers.stock_{task}").trainer
    steps = {"stock": trainer(site, runtime.device, torch.enable_grad(), size)}
    if runtime.dtype == torch.bfloat16:
        steps["autocast"] = trainer(site, runtime.device, runtime.autocast(), size)
    return steps


def gigaflop_an_example(step):
    """Of products and convolutions. The count leaves out the CPU's attention kernel."""
    with FlopCounterMode(display=False) as counter:
        examples = step()
    return counter.get_total_flops() / examples / 1e9


def main(scratch, tasks):
    runtime = choose_runtime()
    print(runtime.describe())
    heading(
        *("Examples a second", "Stock", "Autocast", "`paper`", "`default`"),
        *("`paper` over stock", "Over autocast", "Of matrix speed"),
    )
    for task, size, cases, steps, turns in (one for one in RACES if one[0] in tasks):
        folder = scratch / f"{task}-{size}"
        simulated.write_study(task, folder, 1, cases)
        stock = peers(task, folder / "data/site-0", runtime, size)
        contenders = {
            name: lambda step=step, steps=steps: sum(step() for _ in range(steps))
            for name, step in stock.items()
        }
        as_published = {"recipe": "paper", f"{task}.image_size": size}
        contenders["paper"] = ours(
            folder, as_published | {"federation.local_steps": steps}, runtime
        )
        contenders["default"] = ours(folder, {"federation.local_steps": 8}, runtime)
        speeds = race(contenders | {"matrix": matrix_product(runtime)}, turns)
        paper, share = speeds["paper"], ""
        if task != "classify":  # whose steps start from cached features
            work = gigaflop_an_example(stock["stock"])
            share = f"{paper * work / speeds['matrix']:.0%} of {speeds['matrix']:.0f} GFLOP/s"
            share += f", at {work:.1f} an example"
        names = ("stock", "autocast", "paper", "default")
        row(
            f"`{task}`, {size} px",
            *(f"{speeds[name]:.1f}" if name in speeds else "" for name in names),
            *(f"{paper / speeds[name]:.2f}" if name in speeds else "" for name in names[:2]),
            share,
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
