"""Time every feature on simulated input.

    python benchmarks/speed.py [PART ...] [--tasks TASK ...]

It needs the `dev` extra, Linux and an idle machine.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

PARTS = {
    "features": "Each feature through the command line and Python, on a small and a large input",
    "sites": "Five simulated sites and fifty",
    "rounds": "A round's overhead, beside FLARE's FedAvg and its simulator",
}
TASKS = ["detect", "classify", "synthesize"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", choices=PARTS, help=", ".join(PARTS))
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    given = parser.parse_args()
    os.environ |= {"TRANSFORMERS_VERBOSITY": "error", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    for part in given.parts or PARTS:
        print(f"\n## {PARTS[part]}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            # Each in a process of its own, so that none inherits another's memory.
            command = [sys.executable, "-m", f"benchmarks.speed_parts.{part}", scratch]
            subprocess.run([*command, *given.tasks], cwd=Path(__file__).parents[1], check=True)
