"""The coordinator's end of the calls. It holds each request until its site has answered it."""

import io
import json
import secrets
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from wardround.core.progress import Progress
from wardround.core.task import Json
from wardround.engines.calls import BEAT_SECONDS, MAX_REPLY_BYTES, PIECE_BYTES, SILENCE_SECONDS

_POLL_SECONDS = 0.1


@dataclass
class _SiteSlot:
    """A site's connection and pending request. It outlives restarts of the site's process."""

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


class Switchboard(ABC):
    """An `Engine`, once a subclass passes its network's calls to `answer`.

    Each site gets its entry of `welcomes` before any request.
    """

    piece_bytes = PIECE_BYTES

    def __init__(
        self, welcomes: Mapping[str, Json], before_sending: Callable[[], None], progress: Progress
    ) -> None:
        self._welcomes = welcomes
        self._before_sending = before_sending
        self._progress = progress
        self._slots = {site: _SiteSlot(site) for site in welcomes}
        self._changed = threading.Condition()
        self._closing = False

    @abstractmethod
    def _reaches(self, site: str) -> bool:
        """Whether the network still has a connection to the site."""

    def __exit__(self, *exception: object) -> None:
        with self._changed:
            if exception[0] is None:  # let the last answers reach the sites
                slots = self._slots.values()
                self._changed.wait_for(lambda: not any(s.connected for s in slots), BEAT_SECONDS)
            self._closing = True
            self._changed.notify_all()

    def send(self, site: str, request: bytes) -> None:
        self._before_sending()
        with self._changed:
            # The id is random, so that a reply from before the coordinator restarted cannot match.
            self._slots[site].hold(secrets.token_hex(8), request, None)
            self._changed.notify_all()

    def receive(self) -> tuple[str, bytes] | None:
        def answered() -> _SiteSlot | None:
            return next((slot for slot in self._slots.values() if slot.reply is not None), None)

        self._notice_departures()
        with self._changed:
            slot = self._changed.wait_for(answered, _POLL_SECONDS)
            if slot is None or slot.reply is None:
                return None
            reply, slot.reply = slot.reply, None
            return slot.site, reply

    def work_done(self, site: str) -> float | None:
        slot = self._slots[site]
        return slot.work_done if slot.connected else None

    def _awaited(self) -> list[str]:
        """The sites that have a request to answer."""
        return [site for site, slot in self._slots.items() if slot.request_id]

    def _notice_departures(self) -> None:
        with self._changed:
            for slot in self._slots.values():
                silent = time.monotonic() - slot.heard_at > SILENCE_SECONDS
                if slot.connected and (silent or not self._reaches(slot.site)):
                    slot.connected = False
                    self._changed.notify_all()
                    if not self._closing:
                        self._progress.warn(f"{slot.site} is no longer connected.")

    def answer(self, site: str | None, call: Json, content: bytes) -> tuple[Json, bytes]:
        """Answer a call. The network must vouch for `site`, which is None for a stranger."""
        with self._changed:
            return self._answer(self._slots.get(site or ""), call, content)

    def _answer(self, slot: _SiteSlot | None, call: Json, content: bytes) -> tuple[Json, bytes]:
        if slot is None:
            return {"refused": "unknown"}, b""
        if call["call"] == "hello":
            return {}, json.dumps(self._welcomes[slot.site]).encode()
        if call["process"] in slot.replaced:
            return {"refused": "replaced"}, b""
        if call["call"] == "leave":
            self._on_leave(slot, call)
            return {}, b""
        self._admit(slot, call["process"])
        match call["call"]:
            case "collect":
                return self._piece_of_request(slot, call)
            case "reply":
                return self._take_piece_of_reply(slot, call, content), b""
            case "busy" if call["request"] == slot.request_id:
                slot.work_done = float(call["done"])
        return {}, b""

    def _admit(self, slot: _SiteSlot, process: str) -> None:
        """Let a new process replace the site's previous one, which may have died unnoticed."""
        if slot.process not in (None, process):
            slot.replaced.add(str(slot.process))
            slot.arriving = io.BytesIO()
        slot.process, slot.heard_at = process, time.monotonic()
        if not slot.connected:
            slot.connected = True
            present = sum(other.connected for other in self._slots.values())
            self._progress.say(f"{slot.site} is connected ({present} of {len(self._slots)}).")

    def _on_leave(self, slot: _SiteSlot, call: Json) -> None:
        if call["process"] == slot.process:
            slot.connected = False
            self._changed.notify_all()
        if call["why"] == "failed":
            self._progress.warn(
                f"{slot.site} has stopped with an error, which only its own log tells. It goes on "
                "once it is started again."
            )
        keys = "".join(filter(str.isprintable, ", ".join(call.get("keys", ()))))[:500]
        if call["why"] == "declined":
            self._progress.warn(f"{slot.site} does not join, since it differs in: {keys}.")
        if call["why"] == "no consent":
            self._progress.warn(
                f"{slot.site} has stopped, for lack of its consent to what masking cannot hide "
                f"({keys}). Only its own study file can give that."
            )

    def _piece_of_request(self, slot: _SiteSlot, call: Json) -> tuple[Json, bytes]:
        self._changed.wait_for(lambda: slot.request_id or self._closing, BEAT_SECONDS)
        start = call["offset"] if call["request"] == slot.request_id else 0
        answer = {"request": slot.request_id, "size": len(slot.request)}
        return answer, slot.request[start : start + self.piece_bytes]

    def _take_piece_of_reply(self, slot: _SiteSlot, call: Json, piece: bytes) -> Json:
        """Store the piece. Answer with the bytes received, or None for a late or repeated reply."""
        if call["request"] != slot.request_id:
            return {"offset": None}
        if call["size"] > MAX_REPLY_BYTES:
            return {"refused": "too large"}
        if call["offset"] == slot.arriving.tell():
            slot.arriving.write(piece)
        arrived = slot.arriving.tell()
        if arrived >= call["size"]:
            slot.hold(None, b"", slot.arriving.getvalue())
            self._changed.notify_all()
        return {"offset": arrived}
