"""What the speed benchmarks share. It imports little: a child inherits its parent's peak memory."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    gigabytes: float
    #: The process's last line of output.
    said: str

    def __str__(self):
        return f"{self.seconds:.1f} s, {self.gigabytes:.2f} GB"


def cost_of_python(*words):
    """The time and peak memory of a new process, which finds the modules of this folder."""
    command = [sys.executable, *map(str, words)]
    with tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=errors, text=True, cwd=Path(__file__).parent
        )
        lines = process.stdout.read().splitlines() or [""]
        _, status, usage = os.wait4(process.pid, 0)
        if status:
            errors.seek(0)
            sys.exit(f"{command} failed:\n{errors.read()}")
    return Cost(time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e9, lines[-1])


def cost_of(*words):
    """Of a wardround command."""
    return cost_of_python("-m", "wardround", *words)


def cost_of_call(module, function, *arguments, **keywords):
    """Of one call in a new process. It says what the call returned."""
    arguments = [str(one) if isinstance(one, Path) else one for one in arguments]
    return cost_of_python(
        "-c", f"import {module}; print({module}.{function}(*{arguments!r}, **{keywords!r}))"
    )


def race(contenders, turns):
    """Each returns how much it did. They take turns, and each one's median speed is returned."""
    speeds = {name: [] for name in contenders}
    for run in contenders.values():  # until its memory and kernels are there
        run(), run()
    for _ in range(turns):
        for name, run in contenders.items():
            started = time.perf_counter()
            speeds[name].append(run() / (time.perf_counter() - started))
    return {name: statistics.median(own) for name, own in speeds.items()}


def heading(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)
