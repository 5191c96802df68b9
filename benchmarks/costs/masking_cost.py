"""Train a study with secure aggregation and without: the time, upload and scores of each.

python -m benchmarks.costs.masking_cost STUDY --out DIR [--cache DIR] [--set KEY=VALUE ...]

Masking's time is that of all sites and the coordinator, adding up included, in one process.
"""

import argparse
import time
from pathlib import Path
from statistics import median

import wardround
from wardround.federation.aggregation.masking.masked_sum import MaskedSum
from wardround.federation.aggregation.masking.masker import Masker
from wardround.report.run_record import read_rounds

TARGET_SHARE = 0.1


def timed(owner, name, seconds):
    function = getattr(owner, name)

    def wrapper(*arguments, **options):
        started = time.perf_counter()
        result = function(*arguments, **options)
        seconds.append(time.perf_counter() - started)
        return result

    setattr(owner, name, wrapper)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--cache")
    parser.add_argument("--set", action="append", default=[])
    given = parser.parse_args()
    given.out.mkdir()
    offers, sums = [], []
    timed(Masker, "offer", offers)
    timed(MaskedSum, "add_up", sums)
    for mode in ("false", "true"):
        settings = [*given.set, f"privacy.secure_aggregation={mode}"]
        run = wardround.train(given.study, given.out / mode, overrides=settings, cache=given.cache)
        rounds = read_rounds(run.folder)
        seconds = median(line["seconds"] for line in rounds)
        upload = median(max(own["bytes_up"] for own in line["sites"].values()) for line in rounds)
        print(f"secure_aggregation={mode}: {seconds:.3f} s a round, {upload / 1e6:.2f} MB up")
        for name, scores in (run.metrics["sites"] | {"mean": run.metrics["mean"]}).items():
            print(" ", name, {m: round(v, 4) for m, v in list(scores.items())[:2] if v is not None})
    masking = median(sums) + median(offers) * len(rounds[0]["sites"])
    print(
        f"Masking: {masking:.3f} s, {masking / seconds:.1%} of a round (target {TARGET_SHARE:.0%})"
    )
