"""The `Connection` of `join`: a caller that dials the address in the site's kit."""

import socket
import ssl
import threading
from collections.abc import Callable

from wardround.core.errors import InputError, WardroundError
from wardround.core.progress import Progress
from wardround.core.task import Json
from wardround.engines.calls import BEAT_SECONDS, SILENCE_SECONDS
from wardround.engines.calls.caller import Caller
from wardround.engines.errors import UnreachableError
from wardround.engines.flare.kits import COORDINATOR, Kit
from wardround.engines.flare.transport import Transport

_NOT_YET_VALID, _EXPIRED = 9, 10  # from OpenSSL's x509_vfy.h


class SiteConnection(Caller):
    def __init__(self, kit: Kit, check_welcome: Callable[[Json], None], progress: Progress) -> None:
        super().__init__(kit.name, kit.address, check_welcome, progress)
        self._kit = kit
        self._transport: Transport | None = None
        self._changed = threading.Condition()
        self._call_number = 0
        self._answer: tuple[Json, bytes] | None = None

    def _open(self) -> None:
        self._close()
        self._kit.require_valid()
        self._transport = transport = Transport(self._kit, self._on_answer, self._wake)
        transport.start()
        if not self._wait_for(lambda: transport.reaches(COORDINATOR), SILENCE_SECONDS):
            raise self._diagnosis(transport)

    def _close(self) -> None:
        if self._transport:
            self._transport.close()
        self._transport = None

    def _exchange(self, call: Json, content: bytes) -> tuple[Json, bytes] | None:
        if self._transport is None:
            return None
        with self._changed:
            self._call_number, self._answer = self._call_number + 1, None
        # FLARE reports a connection as ready slightly early, and may drop its first message.
        tries = round(SILENCE_SECONDS / BEAT_SECONDS) if call["call"] == "hello" else 1
        for _ in range(tries):
            self._transport.send(COORDINATOR, call | {"number": self._call_number}, content)
            if self._wait_for(lambda: self._answer, SILENCE_SECONDS / tries):
                break
        return self._answer

    def _interrupt(self) -> None:
        super()._interrupt()
        self._wake()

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
