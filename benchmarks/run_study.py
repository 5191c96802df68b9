"""Train a study through the command line, and give its scores, time, peak memory and upload.

python benchmarks/run_study.py STUDY --out RUN [--set KEY=VALUE ...]
"""

import argparse
import json
import resource
import subprocess
import sys
import time
from pathlib import Path

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    run = parser.parse_known_args()[0].out
    if run.exists():
        sys.exit(f"{run} exists, and a resumed run's time would mean nothing.")
    started = time.perf_counter()
    subprocess.run([sys.executable, "-m", "wardround", "train", *sys.argv[1:]], check=True)
    minutes = (time.perf_counter() - started) / 60
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    rounds = [json.loads(line) for line in (run / "rounds.jsonl").read_text().splitlines()]
    upload = max(site["bytes_up"] for line in rounds for site in line["sites"].values())
    print(
        f"{minutes:.1f} minutes, {(usage.ru_utime + usage.ru_stime) / 60:.1f} CPU-minutes, "
        f"{usage.ru_maxrss / 2**20:.2f} GB at most, {upload / 1e6:.2f} MB up for a site and round"
    )
