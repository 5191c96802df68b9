"""The `Engine` and the `Connection` in the parties' processes, which reach FLARE through pipes."""

import math
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Self

from wardround.core.errors import WardroundError
from wardround.core.progress import Progress
from wardround.core.task import Json
from wardround.engines.calls.caller import Caller
from wardround.engines.calls.switchboard import Switchboard
from wardround.engines.job.pipe import Pipe

# FLARE splits messages itself, and a call costs it far more than it costs `join`.
_PIECE_BYTES = 2**24
# The coordinator's time to notice that the deadline has passed, and to go on with a quorum.
_MARGIN_SECONDS = 1.0


class JobSwitchboard(Switchboard):
    """Has a pipe for each site in the job, which is cut when that site leaves the job.

    FLARE lets no site into a running job. So `receive` raises WardroundError, rather than wait only
    for sites that are not in it for longer than the study's `deadline_seconds`.
    """

    piece_bytes = _PIECE_BYTES

    def __init__(
        self,
        pipes: Mapping[str, Pipe],
        deadline_seconds: float | None,
        welcomes: Mapping[str, Json],
        before_sending: Callable[[], None],
        progress: Progress,
    ) -> None:
        super().__init__(welcomes, before_sending, progress)
        self._pipes, self._in_job = pipes, set(pipes)
        self._patience = (deadline_seconds or 0) + _MARGIN_SECONDS
        self._stuck_since = math.inf

    def __enter__(self) -> Self:
        for site in self._pipes.keys() - self._welcomes.keys():
            self._progress.warn(f"The job has the site {site}, which this study file lacks.")
        for site in self._welcomes.keys() - self._pipes.keys():
            self._progress.warn(f"This study file has the site {site}, which is not in the job.")
        for site in self._pipes:
            threading.Thread(target=self._serve, args=[site], daemon=True).start()
        return self

    def send(self, site: str, request: bytes) -> None:
        self._stuck_since = math.inf
        super().send(site, request)

    def receive(self) -> tuple[str, bytes] | None:
        arrived, awaited = super().receive(), self._awaited()
        if not arrived and awaited and not any(map(self._reaches, awaited)):
            self._stuck_since = min(self._stuck_since, time.monotonic())
            if time.monotonic() - self._stuck_since > self._patience:
                raise WardroundError(
                    f"The study cannot go on without {', '.join(awaited)}, and no site can enter "
                    "a running job. The lines above say what has happened."
                )
        return arrived

    def _reaches(self, site: str) -> bool:
        return site in self._in_job

    def _serve(self, site: str) -> None:
        pipe = self._pipes[site]
        try:
            with suppress(OSError):
                while True:
                    pipe.send(*self.answer(site, *pipe.receive()))
        finally:
            self._in_job.discard(site)
            pipe.cut()


class JobCaller(Caller):
    piece_bytes = _PIECE_BYTES

    def __init__(
        self, site: str, pipe: Pipe, check_welcome: Callable[[Json], None], progress: Progress
    ) -> None:
        super().__init__(site, "FLARE's server", check_welcome, progress)
        self._pipe = pipe

    def _open(self) -> None:
        """FLARE keeps the connection."""

    def _close(self) -> None:
        pass

    def _exchange(self, call: Json, content: bytes) -> tuple[Json, bytes] | None:
        try:
            self._pipe.send(call, content)
            fields, piece = self._pipe.receive()
        except OSError:  # the job is over
            self.retry_seconds = 0
            return None
        return None if fields["answer"] is None else (fields["answer"], piece)
