"""A study's scores at its external sites, for several budgets. No two private runs are alike.

python -m benchmarks.scores.epsilon_table STUDY --out DIR [--cache DIR] [--runs N] [--epsilon E ...]
"""

import argparse
from pathlib import Path

import wardround
from wardround.core.study.reading import read_study

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--cache")
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--epsilon", type=float, nargs="+", default=[8, 3, 1])
    given = parser.parse_args()
    study = read_study(given.study)
    for epsilon in given.epsilon:
        for number in range(1, given.runs + 1):
            folder = given.out / f"epsilon-{epsilon:g}-run-{number}"
            settings = {"privacy.epsilon": epsilon}
            run = wardround.train(given.study, folder, overrides=settings, cache=given.cache)
            for site in study.sites.keys() - study.training_sites:
                scores = list(run.metrics["sites"][site].items())[:2]
                print(folder.name, site, {m: round(v, 3) for m, v in scores if v is not None})
