"""Train a study through the command line, and record its scores, CPU time, memory and upload.

python benchmarks/run_study.py STUDY --out RUN [--set KEY=VALUE ...]

The record is RUN/benchmark.json. It has the CPU seconds and the validation scores of each round.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path
from statistics import fmean

import psutil

RECORD = "benchmark.json"
_SECONDS_BETWEEN_LOOKS = 0.25


def watched(command, log):
    """Run the command, and return its CPU seconds at the moment when each line of `log` came."""
    process, by_line, size = psutil.Popen(command), [], 0
    # Until it is waited for, a process that has ended still tells its CPU time.
    running = True
    while running:
        time.sleep(_SECONDS_BETWEEN_LOOKS)
        running = process.status() != psutil.STATUS_ZOMBIE
        if log.exists() and size != (size := log.stat().st_size):
            lines = log.read_bytes().count(b"\n")
            by_line += [round(sum(process.cpu_times()[:4]), 1)] * (lines - len(by_line))
    if status := process.wait():
        raise subprocess.CalledProcessError(status, command)
    return by_line


def mean_validation(line):
    """Average each metric over the sites that report it, as metrics.json does for the test."""
    values = {}
    for site in line["sites"].values():
        for name, value in site.get("validation", {}).items():
            if value is not None:
                values.setdefault(name, []).append(value)
    return {name: fmean(known) for name, known in values.items()}


def record_of(run, cpu_by_round):
    def read(name):
        return json.loads((run / name).read_text())

    rounds = [json.loads(line) for line in (run / "rounds.jsonl").read_text().splitlines()]
    study, kept = read("run.json")["study"], read("model/model.json")["round"]
    return {
        "task": study["task"],
        "external": [name for name, site in study["sites"].items() if site["role"] == "external"],
        "upload_mb": max(s["bytes_up"] for line in rounds for s in line["sites"].values()) / 1e6,
        "kept_round": kept,
        "validation": mean_validation(rounds[kept - 1]),
        "test": read("metrics.json"),
        "rounds": [
            {"round": line["round"], "cpu_seconds": seconds, "validation": mean_validation(line)}
            for line, seconds in zip(rounds, cpu_by_round, strict=True)
        ],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    run = parser.parse_known_args()[0].out
    if run.exists():
        sys.exit(f"{run} exists, and a resumed run's time would mean nothing.")
    started = time.perf_counter()
    command = [sys.executable, "-m", "wardround", "train", *sys.argv[1:]]
    cpu_by_round = watched(command, run / "rounds.jsonl")
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    record = {
        "arguments": sys.argv[1:],
        "versions": {name: version(name) for name in ("wardround", "torch")},
        "threads": os.environ.get("OMP_NUM_THREADS"),
        "seconds": time.perf_counter() - started,
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "peak_gb": usage.ru_maxrss * 1024 / 1e9,
    } | record_of(run, cpu_by_round)
    (run / RECORD).write_text(json.dumps(record, indent=1))
    print(
        f"{record['seconds'] / 60:.1f} minutes, {record['cpu_seconds'] / 60:.1f} CPU-minutes, "
        f"{record['peak_gb']:.2f} GB at most, {record['upload_mb']:.2f} MB up for a site and round"
    )


if __name__ == "__main__":
    main()
