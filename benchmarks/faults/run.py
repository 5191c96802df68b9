"""Plant one mistake at a time at a site of a study, and see who is set aside and what it scores.

    python -m benchmarks.faults.run STUDY --out DIR --site NAME [--only MISTAKE ...]

With --sound, it trains the study as it is for three seeds, and any verdict is a false alarm.
Targets: the right site is named, and the external score is within 1.5 points, or 5% of MAE, of the
same study without that site. No sound or merely unusual site is set aside.
"""

import argparse
import json
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import wardround
from benchmarks.faults.plant import FAULTS, UNUSUAL, planted
from wardround.core.progress import Silent
from wardround.core.registry import find_task
from wardround.core.study.reading import read_study
from wardround.federation.aggregation.updates import UpdateFormat
from wardround.federation.site.training import SiteTrainer


def trial(given, title, settings):
    study, out = read_study(given.study, given.set), given.out / "runs" / title
    try:
        run = wardround.train(
            given.study,
            out,
            overrides=[*given.set, *settings],
            cache=given.cache,
            progress=Silent(),
        )
    except wardround.InputError as error:
        print(f"| {title} | Stopped: {' '.join(str(error).split())} | | |", flush=True)
        return
    external = [name for name in study.sites if name not in study.training_sites]
    scores = run.metrics["sites"][external[0]] if external else run.metrics["mean"]
    shown = ", ".join(
        f"{scores[m]:.3f}" for m in list(find_task(study.task).metrics)[:2] if scores[m]
    )
    lines = [json.loads(line) for line in (out / "rounds.jsonl").read_text().splitlines()]
    verdict = "; ".join(f"{site}: {why}" for site, why in lines[-1].get("set_aside", {}).items())
    verdict += "".join(
        f" {key} in {line['round']}"
        for line in lines
        for key in ("shortened", "went_back_to")
        if key in line
    )
    skills = [
        [site["skill"] for site in line["sites"].values() if "skill" in site] for line in lines
    ]
    print(f"| {title} | {verdict or 'Nobody'} | {shown} | {[*filter(None, skills)]} |", flush=True)


@contextmanager
def huge_update_at(site):
    """In round 2, its update is a million times too large."""
    train, pack = SiteTrainer.train, UpdateFormat.pack

    def inflated(self, start, trained, residual):
        changed = {
            n: start[n] + (trained[n].cpu() - start[n]) * 1e6
            for n in self.parameters & start.keys()
        }
        return pack(self, start, trained | changed, residual)

    def train_badly(self, prepared, model, request, upload):
        is_hit = (self.name, request.round) == (site, 2)
        with patch.object(UpdateFormat, "pack", inflated if is_hit else pack):
            return train(self, prepared, model, request, upload)

    with patch.object(SiteTrainer, "train", train_badly):
        yield


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--site")
    parser.add_argument("--sound", action="store_true")
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--cache")
    parser.add_argument("--set", action="append", default=[])
    given = parser.parse_args()
    study = read_study(given.study, given.set)
    print("| Trial | Set aside | External score | The sites' skills in each audit |")
    for seed in range(3 * given.sound):
        trial(given, f"seed {seed}", [f"seed={seed}"])
    if not (site := given.site):
        return
    changes = FAULTS[study.task] | UNUSUAL[study.task]
    for name in given.only or ["without", "a huge update", *changes]:
        if name == "without":
            trial(given, f"without {site}", [f"sites.{site}.role=external"])
        elif name == "a huge update":
            with huge_update_at(site):  # in fp16 it would be infinite, and be rejected as that
                trial(given, f"{site}, {name}", ["federation.compression=fp32"])
        else:
            data = planted(study.sites[site].data, given.out / "data" / site / name, changes[name])
            trial(
                given, f"{site}, {name}", [f"sites.{site}.data={json.dumps(str(data.resolve()))}"]
            )


if __name__ == "__main__":
    main()
