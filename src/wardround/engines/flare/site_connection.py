"""A site's end of the network. It fetches requests, sends replies, and reconnects when cut off."""

import io
import json
import secrets
import socket
import ssl
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self

from wardround.core.errors import InputError, WardroundError
from wardround.core.progress import Progress
from wardround.core.task import Json
from wardround.engines.errors import DeclinedError, UnreachableError
from wardround.engines.flare.hub import MAX_REPLY_BYTES
from wardround.engines.flare.kits import COORDINATOR, Kit
from wardround.engines.flare.transport import BEAT_SECONDS, PIECE_BYTES, SILENCE_SECONDS, Transport

_REDIAL_SECONDS = 1.0
_NOT_YET_VALID, _EXPIRED = 9, 10  # from OpenSSL's x509_vfy.h
_REFUSALS = {
    "unknown": "the coordinator's study has no site of this kit's name",
    "replaced": "another `join` with the same kit has taken this one's place",
    "too large": f"its reply is larger than the limit of {MAX_REPLY_BYTES // 2**30} GB",
}


class SiteConnection:
    """`check_welcome` is called with the coordinator's welcome on every new connection."""

    def __init__(self, kit: Kit, check_welcome: Callable[[Json], None], progress: Progress) -> None:
        #: The progress of the current request, from 0 to 1.
        self.work_done = 0.0
        #: How long to keep reconnecting before UnreachableError is raised.
        self.retry_seconds = float("inf")
        self._kit = kit
        self._check_welcome = check_welcome
        self._progress = progress
        self._process = secrets.token_hex(8)
        self._transport: Transport | None = None
        self._changed = threading.Condition()
        self._call_number = 0
        self._answer: tuple[Json, bytes] | None = None
        self._request_id: str | None = None
        self._welcomed = self._ever_connected = False
        self._interrupted = False
        self._last_failure = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """Tell the coordinator that the site is leaving. An error's text is never sent."""
        try:
            with suppress(WardroundError):
                if self._transport and isinstance(error, DeclinedError):
                    self._call("leave", why="declined", keys=error.keys)
                elif self._transport and isinstance(error, Exception | None):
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
            piece = reply[offset : offset + PIECE_BYTES]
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
            self._interrupted = True
            self._wake()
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
        self._hang_up()
        self._kit.require_valid()
        self._transport = transport = Transport(self._kit, self._on_answer, self._wake)
        transport.start()
        if not self._wait_for(lambda: transport.reaches(COORDINATOR), SILENCE_SECONDS):
            raise self._diagnosis(transport)
        self._check_welcome(json.loads(self._call("hello")[1]))
        self._welcomed = self._ever_connected = True
        self._last_failure = ""
        self._progress.say(f"Connected to the coordinator at {self._kit.address}.")

    def _hang_up(self) -> None:
        if self._transport:
            self._transport.close()
        self._transport, self._welcomed = None, False

    def _call(self, call: str, content: bytes = b"", **fields: Any) -> tuple[Json, bytes]:
        assert self._transport is not None
        with self._changed:
            self._call_number, self._answer = self._call_number + 1, None
        fields |= {"call": call, "number": self._call_number}
        fields |= {"process": self._process, "request": self._request_id}
        # FLARE reports a connection as ready slightly early, and may drop its first message.
        tries = round(SILENCE_SECONDS / BEAT_SECONDS) if call == "hello" else 1
        for _ in range(tries):
            self._transport.send(COORDINATOR, fields, content)
            if self._wait_for(lambda: self._answer, SILENCE_SECONDS / tries):
                break
        if self._answer is None:
            raise UnreachableError(f"The coordinator at {self._kit.address} no longer answers.")
        if refusal := self._answer[0].get("refused"):
            raise InputError(f"The site '{self._kit.name}' is refused: {_REFUSALS[refusal]}.")
        return self._answer

    def _wait_for(self, awaited: Callable[[], object], seconds: float) -> bool:
        def settled() -> object:
            return awaited() or self._interrupted or not self._transport or self._transport.ended

        with self._changed:
            self._changed.wait_for(settled, seconds)
            return bool(awaited())

    def _on_answer(self, peer: str, answer: Json, content: bytes) -> None:
        with self._changed:
            if peer == COORDINATOR and answer["number"] == self._call_number:
                self._answer = answer, content
                self._changed.notify_all()

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def _diagnosis(self, transport: Transport) -> WardroundError:
        cause, permanent = explain(transport.failure if transport.ended else TimeoutError())
        message = f"The coordinator at {self._kit.address} cannot be reached: {cause}."
        # After one successful connection the kit is known to be right, so the fault is temporary.
        kit_is_wrong = permanent and not self._ever_connected
        return InputError(message) if kit_is_wrong else UnreachableError(message)


def explain(failure: Exception | None) -> tuple[str, bool]:
    """Return why a connection failed, and whether the cause is permanent, such as a wrong kit."""
    match failure:
        case socket.gaierror(errno=socket.EAI_AGAIN):
            return "its host name cannot be looked up. Check the name in kit.json, and DNS", False
        case socket.gaierror():
            return "its host name is unknown. Check the name in kit.json, and DNS", True
        case ssl.SSLCertVerificationError(verify_code=code) if code == _EXPIRED:
            return "its certificate has expired, and must be renewed there", False
        case ssl.SSLCertVerificationError(verify_code=code) if code == _NOT_YET_VALID:
            return "its certificate is not valid yet. Check this machine's clock", True
        case ssl.SSLError():
            return (
                "what answers there has no certificate of this kit's study. The kit is from "
                "another study, the host or port is wrong, or a proxy opens TLS on the way"
            ), True
        case ConnectionRefusedError():
            return "the port is closed. `serve` is not running yet, or a firewall rejects it", False
        case TimeoutError():
            return "nothing answers. Its machine is off, or a firewall drops the traffic", False
        case None | ConnectionError():
            return "the connection was closed at once, by a firewall or by the coordinator", False
    return str(failure), False
