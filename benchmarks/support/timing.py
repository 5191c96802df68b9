"""What the speed benchmarks share."""

import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

# A child's peak memory starts at its parent's, so a small process starts it, and then prints it.
_LAUNCHER = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:])
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(status)
"""


class Cost(NamedTuple):
    seconds: float
    gigabytes: float
    #: The process's last line of output.
    said: str

    def __str__(self):
        return f"{self.seconds:.1f} s, {self.gigabytes:.2f} GB"


def cost_of_python(*words):
    """The time and peak memory of a new process, which can import `benchmarks`."""
    command = [sys.executable, *map(str, words)]
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", _LAUNCHER, *command],
        capture_output=True,
        text=True,
        cwd=Path(__file__).parents[2],
    )
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stderr}")
    *_, said, kibibytes = ["", *done.stdout.splitlines()]
    return Cost(time.perf_counter() - started, int(kibibytes) * 1024 / 1e9, said)


def cost_of(*words):
    """Of a wardround command."""
    return cost_of_python("-m", "wardround", *words)


def cost_of_call(module, function, *arguments, **keywords):
    """Of one call in a new process. It says what the call returned."""
    arguments = [str(one) if isinstance(one, Path) else one for one in arguments]
    module = f"benchmarks.{module}"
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
