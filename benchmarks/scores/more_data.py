"""Does four times the data give a better model, with no setting changed?

python -m benchmarks.scores.more_data STUDY --out DIR [--seeds 3] [--set KEY=VALUE ...]

It trains on a random quarter of each site's training patients, and on all of them. Each run makes
its own plan, and both have the same validation and test data. Finished runs are reused.
"""

import argparse
import math
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import numpy as np

from benchmarks.support.timing import heading, row
from wardround.cli.allocator import keep_freed_memory
from wardround.core.cache import Cache
from wardround.core.progress import Silent
from wardround.core.registry import find_task
from wardround.core.study.reading import read_study
from wardround.report.plan_text import work_of_a_round
from wardround.report.run_record import RunRecord
from wardround.workflows.data_checks.read_sites import read_sites
from wardround.workflows.runs.local_sites import train_sites
from wardround.workflows.runs.run_folder import open_run

SHARES = {"quarter": 0.25, "all": 1}


def share_of(data, share, seed):
    patients = sorted(set(data.patients("train")))
    chosen = np.random.default_rng(seed).permutation(len(patients))
    kept = {patients[number] for number in chosen[: math.ceil(share * len(patients))]}
    return data.where([case.split != "train" or case.patient in kept for case in data.cases])


def trained(study, sites, cache, folder):
    with open_run(folder, study, Silent()) as writer:
        if not writer.run.finished:
            train_sites(sites, lambda site: cache, writer, Silent(), site_pages=False)
        writer.tidy()
    return RunRecord.read(folder)


def figures_of(run, metrics):
    """The mean over the training sites, and the mean over the external ones if there are any."""
    external = [name for name, site in run.study["sites"].items() if site["role"] == "external"]
    for metric in metrics:
        scores = [run.metrics["sites"][site][metric] for site in external]
        scores = [score for score in scores if score is not None]
        both = [run.metrics["mean"][metric], *([fmean(scores)] if scores else [])]
        yield ", ".join("-" if figure is None else f"{figure:.3f}" for figure in both)


def main(arguments):
    study = read_study(arguments.study, arguments.set)
    task = find_task(study.task)
    metrics = [name for name in task.metrics if "/" not in name][:3]
    whole = read_sites(study, task, Silent())
    heading("Patients", "Seed", "Training cases", "Rounds", "Minutes", *metrics)
    with Cache(arguments.cache or arguments.out / "cache") as cache:
        for seed in range(study.seed, study.seed + arguments.seeds):
            for name, share in SHARES.items():
                sites = {site: share_of(data, share, seed) for site, data in whole.items()}
                folder = arguments.out / f"{name}-seed-{seed}"
                run = trained(replace(study, seed=seed), sites, cache, folder)
                rounds = f"{len(run.rounds)} of {work_of_a_round(run.study['federation'])}"
                minutes = f"{sum(line['seconds'] for line in run.rounds) / 60:.1f}"
                cases = sum(run.begun["cases"].values())
                row(name, seed, cases, rounds, minutes, *figures_of(run, metrics))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--cache", type=Path, help="a folder of features from an earlier --out")
    parser.add_argument("--set", action="append", default=[])
    keep_freed_memory()
    main(parser.parse_args())
