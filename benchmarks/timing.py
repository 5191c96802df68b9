"""What the speed benchmarks share."""

import os
import statistics
import subprocess
import sys
import time


def race(title, contenders, unit="images", turns=3):
    """Each contender returns how much it did. They take turns, and the first turn is a warm-up."""
    speeds = {name: [] for name in contenders}
    for _ in range(1 + turns):
        for name, run in contenders.items():
            started = time.perf_counter()
            speeds[name].append(run() / (time.perf_counter() - started))
    medians = {name: statistics.median(turns[1:]) for name, turns in speeds.items()}
    for name, speed in medians.items():
        print(f"{title}, {name}: {speed:.1f} {unit}/s, {speed / medians['stock']:.2f} times stock")


def cost_of(*arguments):
    """The time and peak memory of one wardround command."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "wardround", *map(str, arguments)]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed.")
    return f"{time.perf_counter() - started:.1f} s, {usage.ru_maxrss / 2**20:.2f} GB"
