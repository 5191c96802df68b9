"""P-FIN's table: each method at each ratio of sites without and with reports, over seeds.

    python -m benchmarks.scores.classify_table chest.toml --out DIR

It gives the external site's mean AUC. Finished runs in DIR are reused, so it can be stopped and
started, or run for one seed in each of several processes and then once more for the table.
"""

import argparse
import logging
import statistics
from pathlib import Path

import wardround
from wardround.core.study.reading import read_study
from wardround.tasks.classify.options import ABLATIONS

ROWS = {name: {"recipe": "paper"} | keys for name, keys in ABLATIONS.items()} | {
    "Default recipe": {}
}
SITES_WITH_REPORTS = (2, 4, 6)


def external_scores(study, out, row, with_reports, seed):
    if row == "Image only":  # it reads no report, so one run serves every ratio
        with_reports = SITES_WITH_REPORTS[0]
    sites = read_study(study).training_sites
    reports = {f"sites.{site}.reports": n < with_reports for n, site in enumerate(sites)}
    folder = out / f"{row} {with_reports} {seed}"
    settings = ROWS[row] | reports | {"seed": seed}
    run = wardround.train(study, folder, overrides=settings, cache=out / "cache")
    for state in folder.glob("sites/*/state.safetensors"):  # 200 MB for each run
        state.unlink()
    return run.metrics["sites"]["external"]


def cell(runs, metric):
    points = [100 * run[metric] for run in runs]
    return f"{statistics.mean(points):.1f} ± {statistics.stdev(points) if points[1:] else 0:.1f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--with-reports", type=int, nargs="+", default=SITES_WITH_REPORTS)
    given = parser.parse_args()
    logging.getLogger("wardround").setLevel(logging.ERROR)
    scores = {
        (row, count): [external_scores(given.study, given.out, row, count, s) for s in given.seeds]
        for row in ROWS
        for count in given.with_reports
    }
    for metric in ("auc", "auc_image_only"):
        ratios = [f"{10 - count}:{count}" for count in given.with_reports]
        print(f"\n| {metric} | {' | '.join(ratios)} |\n|---|{'---|' * len(ratios)}")
        for row in ROWS:
            cells = (cell(scores[row, count], metric) for count in given.with_reports)
            print(f"| {row} | {' | '.join(cells)} |")
