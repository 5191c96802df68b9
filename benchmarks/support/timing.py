"""What the speed benchmarks share."""

import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

# A child's peak memory starts at its parent's, so a small process starts it, and then prints it.
_LAUNCHER = """
import resource, subprocess, sys
status = subprocess.call(sys.argv[1:])
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(usage.ru_maxrss, usage.ru_utime + usage.ru_stime)
sys.exit(status)
"""


class Cost(NamedTuple):
    seconds: float
    gigabytes: float
    #: The process's last line of output.
    said: str
    #: Of the process and all that it started.
    cpu_seconds: float

    def __str__(self):
        return f"{self.seconds:.1f} s, {self.gigabytes:.2f} GB"


def cost_of_python(*words, python=sys.executable):
    """The time and peak memory of a new process, which can import `benchmarks`."""
    command = list(map(str, [python, *words]))
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", _LAUNCHER, *command],
        capture_output=True,
        text=True,
        cwd=Path(__file__).parents[2],
    )
    if done.returncode:
        sys.exit(f"{command} failed:\n{done.stderr}")
    *_, said, usage = ["", *done.stdout.splitlines()]
    kibibytes, cpu_seconds = map(float, usage.split())
    return Cost(time.perf_counter() - started, kibibytes * 1024 / 1e9, said, cpu_seconds)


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


def heading(*cells):
    print()
    row(*cells)
    row(*["---"] * len(cells))


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)
