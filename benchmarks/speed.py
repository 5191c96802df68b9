"""Time every feature beside its peers, and print the tables of docs/speed.md.

    python benchmarks/speed.py [PART ...] [--tasks TASK ...] [--studies DIR]

It needs the `dev` extra, Linux and an idle machine. All input is simulated, but for the part
`scores`, which runs only if it is given the folder of the public studies.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

PARTS = {
    "steps": "Training steps, beside the stock stack and the machine's matrix speed",
    "features": "Each feature through the command line and Python, on a small and a large input",
    "sites": "Five simulated sites and fifty",
    "rounds": "A round's overhead, beside FLARE's FedAvg and its simulator",
    "scores": "The time that the default recipe needs to reach the paper recipe's score",
}
TASKS = ["detect", "classify", "synthesize"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--studies", type=Path)
    given = parser.parse_args()
    parts = given.parts or [part for part in PARTS if given.studies or part != "scores"]
    if not set(parts) <= set(PARTS) or ("scores" in parts and not given.studies):
        parser.error(f"The parts are {', '.join(PARTS)}. The last needs --studies.")
    os.environ |= {"TRANSFORMERS_VERBOSITY": "error", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    for part in parts:
        print(f"\n## {PARTS[part]}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            if part == "scores":
                Path(scratch, "studies").symlink_to(given.studies.resolve())
            # Each in a process of its own, so that none inherits another's memory.
            command = [sys.executable, "-m", f"benchmarks.speed_parts.{part}", scratch]
            subprocess.run([*command, *given.tasks], cwd=Path(__file__).parents[1], check=True)
