"""A site's end of the calls. It fetches requests, sends replies, and reconnects when cut off."""

import io
import json
import secrets
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self

from wardround.core.errors import InputError, WardroundError
from wardround.core.progress import Progress
from wardround.core.task import Json
from wardround.engines.calls import BEAT_SECONDS, MAX_REPLY_BYTES, PIECE_BYTES
from wardround.engines.errors import DeclinedError, UnreachableError

_REDIAL_SECONDS = 1.0
_REFUSALS = {
    "unknown": "the coordinator's study has no site of this name. For a late hospital, the "
    "coordinator must first start again with the new study file",
    "replaced": "another `join` with the same kit has taken this one's place",
    "too large": f"its reply is larger than the limit of {MAX_REPLY_BYTES // 2**30} GB",
}


class Caller(ABC):
    """A `Connection`, once a subclass carries its calls to the switchboard at `address`.

    `check_welcome` is called with the coordinator's welcome on every new connection.
    """

    piece_bytes = PIECE_BYTES

    def __init__(
        self, site: str, address: str, check_welcome: Callable[[Json], None], progress: Progress
    ) -> None:
        #: The progress of the current request, from 0 to 1.
        self.work_done = 0.0
        #: How long to keep reconnecting before UnreachableError is raised.
        self.retry_seconds = float("inf")
        self._site, self._address = site, address
        self._check_welcome = check_welcome
        self._progress = progress
        self._process = secrets.token_hex(8)
        self._request_id: str | None = None
        self._welcomed = self._ever_connected = False
        self._interrupted = False
        self._last_failure = ""

    @abstractmethod
    def _open(self) -> None:
        """Connect anew, or raise UnreachableError."""

    @abstractmethod
    def _close(self) -> None: ...

    @abstractmethod
    def _exchange(self, call: Json, content: bytes) -> tuple[Json, bytes] | None:
        """Return the answer to a call, or None if none comes."""

    def _interrupt(self) -> None:
        self._interrupted = True

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """Tell the coordinator that the site is leaving. An error's text is never sent."""
        try:
            with suppress(WardroundError):
                if isinstance(error, DeclinedError):
                    self._call("leave", why=error.why, keys=error.keys)
                elif isinstance(error, Exception | None):
                    self._call("leave", why="failed" if error else "finished")
        finally:
            self._hang_up()

    @property
    def connected(self) -> bool:
        return self._welcomed

    def welcome(self) -> Json:
        """Wait for the coordinator, and return the study's terms that it sends to a new site."""
        welcome: Json = json.loads(self._call_with_retries("hello")[1])
        return welcome

    def next_request(self) -> bytes:
        arriving, self._request_id = io.BytesIO(), None
        while True:
            answer, piece = self._call_with_retries("collect", offset=arriving.tell())
            if answer["request"] != self._request_id:
                arriving, self._request_id = io.BytesIO(), answer["request"]
            arriving.write(piece)
            if self._request_id and arriving.tell() >= answer["size"]:
                return arriving.getvalue()

    def deliver(self, reply: bytes) -> bool:
        """Send the reply. Return False if the coordinator no longer wants it."""
        offset: int | None = 0
        while offset is not None and offset < len(reply):
            piece = reply[offset : offset + self.piece_bytes]
            offset = self._call_with_retries("reply", piece, offset=offset, size=len(reply))[0][
                "offset"
            ]
        return offset is not None

    @contextmanager
    def working(self) -> Iterator[None]:
        """Send heartbeats during the block, so that a busy site is not taken to be gone."""
        self.work_done, finished = 0.0, threading.Event()

        def beat() -> None:
            while not finished.wait(BEAT_SECONDS):
                with suppress(WardroundError):  # a lasting fault is raised by the next call
                    self._try("busy", done=round(self.work_done, 2))

        thread = threading.Thread(target=beat, name="wardround-beat")
        thread.start()
        try:
            yield
        except KeyboardInterrupt:
            self._interrupt()
            raise
        finally:
            finished.set()
            thread.join()

    def _call_with_retries(
        self, call: str, content: bytes = b"", **fields: Any
    ) -> tuple[Json, bytes]:
        started = time.monotonic()
        while True:
            try:
                return self._try(call, content, **fields)
            except UnreachableError:
                if time.monotonic() - started >= self.retry_seconds:
                    raise
                time.sleep(_REDIAL_SECONDS)

    def _try(self, call: str, content: bytes = b"", **fields: Any) -> tuple[Json, bytes]:
        try:
            if not self._welcomed:
                self._dial()
            return self._call(call, content, **fields)
        except UnreachableError as error:
            self._hang_up()
            if str(error) != self._last_failure and self.retry_seconds and not self._interrupted:
                self._progress.warn(f"{error} This site keeps trying.")
            self._last_failure = str(error)
            raise

    def _dial(self) -> None:
        self._open()
        self._check_welcome(json.loads(self._call("hello")[1]))
        self._welcomed = self._ever_connected = True
        self._last_failure = ""
        self._progress.say(f"Connected to the coordinator at {self._address}.")

    def _hang_up(self) -> None:
        self._close()
        self._welcomed = False

    def _call(self, call: str, content: bytes = b"", **fields: Any) -> tuple[Json, bytes]:
        fields |= {"call": call, "process": self._process, "request": self._request_id}
        if (answer := self._exchange(fields, content)) is None:
            raise UnreachableError(f"The coordinator at {self._address} no longer answers.")
        if refusal := answer[0].get("refused"):
            raise InputError(f"The site '{self._site}' is refused: {_REFUSALS[refusal]}.")
        return answer
