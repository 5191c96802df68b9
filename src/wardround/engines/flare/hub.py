"""The coordinator's end: it holds each site's request until the site has collected and answered it.

Sites call, and the hub answers. Every call may be repeated, so no fault needs more than that.
"""

import io
import json
import secrets
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Self

from wardround.core.errors import InputError
from wardround.core.progress import Progress
from wardround.core.task import Json
from wardround.engines.flare.kits import Kit, identity_of
from wardround.engines.flare.transport import BEAT_SECONDS, PIECE_BYTES, SILENCE_SECONDS, Transport

MAX_REPLY_BYTES = 4 * 2**30
_MOMENT_SECONDS = 0.1


@dataclass
class _Seat:
    """One site, whichever of its processes is calling."""

    site: str
    connected: bool = False
    heard_at: float = 0.0
    process: str | None = None
    replaced: set[str] = field(default_factory=set)
    request_id: str | None = None
    request: bytes = b""
    work_done: float = 0.0
    arriving: io.BytesIO = field(default_factory=io.BytesIO)
    reply: bytes | None = None

    def hold(self, request_id: str | None, request: bytes, reply: bytes | None) -> None:
        self.request_id, self.request, self.reply = request_id, request, reply
        self.work_done, self.arriving = 0.0, io.BytesIO()


class Hub:
    """An `Engine`. `welcomes` has, for each site, what it is shown before it takes any request."""

    def __init__(
        self,
        kit: Kit,
        welcomes: Mapping[str, Json],
        before_sending: Callable[[], None],
        progress: Progress,
    ) -> None:
        self._kit = kit
        self._welcomes = welcomes
        self._before_sending = before_sending
        self._progress = progress
        self._seats = {identity_of(site): _Seat(site) for site in welcomes}
        self._changed = threading.Condition()
        self._closing = False
        self._transport = Transport(kit, self._on_call, self._notice_departures)

    def __enter__(self) -> Self:
        self._transport.start()
        if not self._transport.wait_until_listening():
            self._transport.close()
            raise InputError(
                f"Port {self._kit.record.port} cannot be opened: {self._transport.failure}. Stop "
                "the program that holds it, or provision with another --port."
            )
        return self

    def __exit__(self, *exception: object) -> None:
        with self._changed:
            if exception[0] is None:  # let the last answers reach the sites
                seats = self._seats.values()
                self._changed.wait_for(lambda: not any(s.connected for s in seats), BEAT_SECONDS)
            self._closing = True
            self._changed.notify_all()
        self._transport.close()

    def send(self, site: str, request: bytes) -> None:
        self._before_sending()
        with self._changed:
            # Random, so that a reply to an earlier start of the coordinator is not taken either.
            self._seats[identity_of(site)].hold(secrets.token_hex(8), request, None)
            self._changed.notify_all()

    def receive(self) -> tuple[str, bytes] | None:
        def answered() -> _Seat | None:
            return next((seat for seat in self._seats.values() if seat.reply is not None), None)

        self._notice_departures()
        with self._changed:
            seat = self._changed.wait_for(answered, _MOMENT_SECONDS)
            if seat is None or seat.reply is None:
                return None
            reply, seat.reply = seat.reply, None
            return seat.site, reply

    def work_done(self, site: str) -> float | None:
        seat = self._seats[identity_of(site)]
        return seat.work_done if seat.connected else None

    def _notice_departures(self) -> None:
        with self._changed:
            for peer, seat in self._seats.items():
                silent = time.monotonic() - seat.heard_at > SILENCE_SECONDS
                if seat.connected and (silent or not self._transport.reaches(peer)):
                    seat.connected = False
                    self._changed.notify_all()
                    if not self._closing:
                        self._progress.warn(f"{seat.site} is no longer connected.")

    def _on_call(self, peer: str, call: Json, content: bytes) -> None:
        with self._changed:
            answer, piece = self._answer(self._seats.get(peer), call, content)
        self._transport.send(peer, answer | {"number": call["number"]}, piece)

    def _answer(self, seat: _Seat | None, call: Json, content: bytes) -> tuple[Json, bytes]:
        if seat is None:
            return {"refused": "unknown"}, b""
        if call["call"] == "hello":
            return {}, json.dumps(self._welcomes[seat.site]).encode()
        if call["process"] in seat.replaced:
            return {"refused": "replaced"}, b""
        if call["call"] == "leave":
            self._see_off(seat, call)
            return {}, b""
        self._admit(seat, call["process"])
        match call["call"]:
            case "collect":
                return self._piece_of_request(seat, call)
            case "reply":
                return self._take_piece_of_reply(seat, call, content), b""
            case "busy" if call["request"] == seat.request_id:
                seat.work_done = float(call["done"])
        return {}, b""

    def _admit(self, seat: _Seat, process: str) -> None:
        """The newest process has the seat: the last one may have died without a word."""
        if seat.process not in (None, process):
            seat.replaced.add(str(seat.process))
            seat.arriving = io.BytesIO()
        seat.process, seat.heard_at = process, time.monotonic()
        if not seat.connected:
            seat.connected = True
            present = sum(other.connected for other in self._seats.values())
            self._progress.say(f"{seat.site} is connected ({present} of {len(self._seats)}).")

    def _see_off(self, seat: _Seat, call: Json) -> None:
        if call["process"] == seat.process:
            seat.connected = False
            self._changed.notify_all()
        if call["why"] == "failed":
            self._progress.warn(
                f"{seat.site} has stopped with an error, which only its own log tells. It goes on "
                "when `join` is started there again."
            )
        elif call["why"] == "declined":
            keys = "".join(filter(str.isprintable, ", ".join(call["keys"])))[:500]
            self._progress.warn(f"{seat.site} does not join, since it differs in: {keys}.")

    def _piece_of_request(self, seat: _Seat, call: Json) -> tuple[Json, bytes]:
        self._changed.wait_for(lambda: seat.request_id or self._closing, BEAT_SECONDS)
        start = call["offset"] if call["request"] == seat.request_id else 0
        answer = {"request": seat.request_id, "size": len(seat.request)}
        return answer, seat.request[start : start + PIECE_BYTES]

    def _take_piece_of_reply(self, seat: _Seat, call: Json, piece: bytes) -> Json:
        """Answers with how much has arrived, or with None for a late or repeated reply."""
        if call["request"] != seat.request_id:
            return {"offset": None}
        if call["size"] > MAX_REPLY_BYTES:
            return {"refused": "too large"}
        if call["offset"] == seat.arriving.tell():
            seat.arriving.write(piece)
        arrived = seat.arriving.tell()
        if arrived >= call["size"]:
            seat.hold(None, b"", seat.arriving.getvalue())
            self._changed.notify_all()
        return {"offset": arrived}
