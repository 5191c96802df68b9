"""Race a tool that a user would pick instead: Ultralytics, nnU-Net or MONAI, by the study's task.

    python -m benchmarks.race train WORK STUDY PEERS_PYTHON [--minutes 30]
    python -m benchmarks.race score WORK
    python -m benchmarks.race reach WORK RUN        # RUN comes from benchmarks/run_study.py
    python -m benchmarks.race predict WORK RUN/model [--repeats 3]

The peer trains on the pooled training split. Everything runs in one thread, and counts CPU time.
"""

import argparse
import os
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from benchmarks.race import pooled, scoring
from benchmarks.race.verdict import show_verdict
from benchmarks.run_study import RECORD
from benchmarks.support.timing import cost_of, cost_of_python, heading, row
from wardround.core.files import read_json, write_json
from wardround.core.registry import find_task

SCRIPTS = Path(__file__).parents[1] / "peers"


class Peer(NamedTuple):
    script: str
    package: str
    write_data: Callable
    score: Callable
    metrics: list[str]
    #: The title of each way to predict, by the word that the script takes for it.
    modes: dict[str, str]


PEERS = {
    "detect": Peer(
        "with_ultralytics.py",
        "ultralytics",
        pooled.write_boxes,
        scoring.score_boxes,
        ["map50", "map50_95"],
        {"result": "Ultralytics", "overlays": "Ultralytics, with overlays"},
    ),
    "measure": Peer(
        "with_nnunet.py",
        "nnunetv2",
        pooled.write_outlines,
        scoring.score_outlines,
        ["dice", "hd95_mm", "length_error_mm"],
        {"result": "nnU-Net", "unmirrored": "nnU-Net, without mirroring"},
    ),
    "synthesize": Peer(
        "with_monai.py",
        "monai",
        pooled.write_volumes,
        scoring.score_volumes,
        ["mae", "ssim"],
        {"result": "MONAI"},
    ),
}


def train(work, study, python, minutes):
    cases = pooled.Cases(study)
    peer = PEERS[cases.study.task]
    work.mkdir(parents=True)
    peer.write_data(cases, work / "data")
    versions = {
        name: cost_of_python(
            "-c", f"from importlib.metadata import version; print(version({name!r}))", python=python
        ).said
        for name in (peer.package, "torch")
    }
    cost = cost_of_python(SCRIPTS / peer.script, "train", work, 60 * minutes, python=python)
    race = {"task": cases.study.task, "study": str(study), "python": str(python)}
    write_json(work / "race.json", race | {"versions": versions, "cpu_seconds": cost.cpu_seconds})


def run_peer(work, inputs, out, mode):
    race = read_json(work / "race.json")
    script = SCRIPTS / PEERS[race["task"]].script
    return cost_of_python(script, "predict", work, inputs, out, mode, python=race["python"])


def score(work):
    race, results = read_json(work / "race.json"), work / "results"
    cases, peer = pooled.Cases(Path(race["study"])), PEERS[race["task"]]
    shutil.rmtree(results, ignore_errors=True)  # Ultralytics would append to earlier files
    run_peer(work, work / "data" / "scored", results, "scoring")
    heading("", *peer.metrics)
    for title, split in (("validation", "val"), ("test", "test")):
        race[title] = scoring.scores_by_site(cases, split, peer.score, results)
        for site, metrics in (race[title]["sites"] | {"mean": race[title]["mean"]}).items():
            if metrics[peer.metrics[0]] is not None:
                row(f"{title}, {site}", *(f"{metrics[name]:.4f}" for name in peer.metrics))
    write_json(work / "result.json", race)


def reach(work, run):
    result = read_json(work / "result.json")
    measures = {n: find_task(result["task"]).metrics[n] for n in PEERS[result["task"]].metrics}
    show_verdict(result, read_json(run / RECORD), measures)


def predict(work, model, repeats):
    """Time each from files to files, with its start. They take turns, and the least counts."""
    task, inputs = read_json(work / "race.json")["task"], work / "data" / "timed"
    with tempfile.TemporaryDirectory() as scratch:
        export, onnx = Path(scratch, "export"), SCRIPTS / "with_onnx.py"
        cost_of("export", model, "--out", export)
        contenders = {
            "`wardround predict`": lambda out: cost_of("predict", model, inputs, "--out", out),
            "Its export in ONNX Runtime": lambda out: cost_of_python(
                onnx, task, export, inputs, out
            ),
        }
        for mode, title in PEERS[task].modes.items():
            contenders[title] = lambda out, mode=mode: run_peer(work, inputs, out, mode)
        costs = {title: [] for title in contenders}
        for turn in range(repeats):
            for number, (title, run) in enumerate(contenders.items()):
                costs[title].append(run(Path(scratch, f"{turn}-{number}")))
    heading(f"{sum(path.suffix != '.csv' for path in inputs.iterdir())} inputs", "CPU s", "GB")
    for title, own in costs.items():
        least = min(own, key=lambda cost: cost.cpu_seconds)
        row(title, f"{least.cpu_seconds:.1f}", f"{least.gigabytes:.2f}")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    verbs = parser.add_subparsers(required=True)

    def verb(function, *paths):
        own = verbs.add_parser(function.__name__)
        own.set_defaults(function=function)
        for name in ("work", *paths):
            # Not resolved, as the link to an environment's Python is what selects the environment.
            own.add_argument(name, type=lambda text: Path(text).absolute())
        return own

    verb(train, "study", "python").add_argument("--minutes", type=float, default=30)
    verb(score)
    verb(reach, "run")
    verb(predict, "model").add_argument("--repeats", type=int, default=3)
    given = vars(parser.parse_args())
    for library in ("OMP", "MKL", "OPENBLAS"):
        os.environ[f"{library}_NUM_THREADS"] = "1"
    os.environ["ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS"] = "1"
    os.environ["PYTHONDONTWRITEBYTECODE"] = ""  # or each start would compile its imports again
    given.pop("function")(**given)


if __name__ == "__main__":
    main()
