"""A party's own process: how a FLARE component starts it, and how it yields to a newer job."""

import datetime
import os
import secrets
import select
import socket
import subprocess
import sys
import threading
from collections.abc import Iterable
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import Self

import filelock

from wardround.core.files import read_start, write_bytes
from wardround.engines.job.endings import CannotStartError, Ending
from wardround.engines.job.pipe import Pipe

_PROGRAM = [sys.executable, "-P", "-u", "-m", "wardround.cli.job_party"]
_REPLACED_STATUS = 3


class Party:
    """Runs the party `name`, with a pipe for each of `sites`. Raises CannotStartError."""

    def __init__(self, name: str, sites: Iterable[str]) -> None:
        study = _path_in("WARDROUND_STUDY", Ending.NO_STUDY)
        out = _path_in("WARDROUND_OUT", Ending.NO_OUT)
        try:
            out.mkdir(parents=True, exist_ok=True)
            self._log = os.open(out / f"{name}.log", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        except OSError as error:
            raise CannotStartError(Ending.UNWRITABLE) from error
        self.note("A job starts.")
        self.pipes: dict[str, Pipe] = {}
        with ExitStack() as handed_on:
            far_ends = {}
            for site in sites:
                near, far = socket.socketpair()
                self.pipes[site], far_ends[site] = Pipe(near), handed_on.enter_context(far).fileno()
            self._process = subprocess.Popen(
                [*_PROGRAM, "--", study, out, name, *(f"{s}={fd}" for s, fd in far_ends.items())],
                stdin=subprocess.PIPE,
                stdout=self._log,
                stderr=self._log,
                pass_fds=list(far_ends.values()),
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        """Kill the process if it still runs. That loses at most the current round."""
        with self._process:
            if self._process.poll() is None:
                self._process.kill()
                self.note("The job has ended here. Submit it again to continue an unfinished run.")
            elif self._process.returncode < 0:
                self.note(f"The process was killed by signal {-self._process.returncode}.")
        for pipe in self.pipes.values():
            pipe.close()
        os.close(self._log)

    def wait(self, seconds: float) -> Ending | None:
        """Return how the process has ended, or None if it still runs after `seconds`."""
        try:
            status = self._process.wait(seconds)
        except subprocess.TimeoutExpired:
            return None
        return {0: Ending.DONE, _REPLACED_STATUS: Ending.REPLACED}.get(status, Ending.FAILED)

    def note(self, text: str) -> None:
        """Add a line to the party's own log."""
        with suppress(OSError):  # the process itself reports a full disk
            os.write(self._log, f"{datetime.datetime.now():%Y-%m-%d %H:%M:%S} {text}\n".encode())


def _path_in(variable: str, otherwise: Ending) -> Path:
    # FLARE changes into a workspace that it later deletes, so a relative path would lose the run.
    path = Path(os.environ.get(variable, "")).expanduser()
    if not path.is_absolute():
        raise CannotStartError(otherwise)
    return path


def take_over(out: Path, name: str) -> AbstractContextManager[object]:
    """In a party's process: wait for an older job's to exit, and exit for a newer job's in turn.

    FLARE may not notice for minutes that a job is dead, and its processes would block the new one.
    """
    newest, own = out / f".{name}.newest", secrets.token_bytes(16)
    write_bytes(newest, own)

    def exit_when_replaced() -> None:
        # Nothing is written to stdin, so it is readable only once FLARE's process has died.
        while not select.select([sys.stdin], [], [], 1)[0]:
            if read_start(newest, len(own)) not in (own, b""):
                break
        os._exit(_REPLACED_STATUS)

    threading.Thread(target=exit_when_replaced, daemon=True).start()
    return filelock.FileLock(out / f".{name}.lock")
