"""The `Engine` of `serve`: a switchboard that listens on the port of the coordinator's kit."""

from collections.abc import Callable, Mapping
from typing import Self

from wardround.core.errors import InputError
from wardround.core.progress import Progress
from wardround.core.task import Json
from wardround.engines.calls.switchboard import Switchboard
from wardround.engines.flare.kits import Kit, identity_of
from wardround.engines.flare.transport import Transport


class Hub(Switchboard):
    def __init__(
        self,
        kit: Kit,
        welcomes: Mapping[str, Json],
        before_sending: Callable[[], None],
        progress: Progress,
    ) -> None:
        super().__init__(welcomes, before_sending, progress)
        self._kit = kit
        self._site_of = {identity_of(site): site for site in welcomes}
        self._transport = Transport(kit, self._on_call, self._notice_departures)

    def __enter__(self) -> Self:
        self._transport.start()
        if not self._transport.wait_until_listening():
            self._transport.close()
            raise InputError(
                f"Port {self._kit.record.port} cannot be opened: {self._transport.failure}. Stop "
                "the program that holds it, or provision with another --port."
            )
        self._progress.say(f"Waiting at {self._kit.address} for {', '.join(self._welcomes)}.")
        return self

    def __exit__(self, *exception: object) -> None:
        super().__exit__(*exception)
        self._transport.close()

    def _reaches(self, site: str) -> bool:
        return self._transport.reaches(identity_of(site))

    def _on_call(self, peer: str, call: Json, content: bytes) -> None:
        answer, piece = self.answer(self._site_of.get(peer), call, content)
        self._transport.send(peer, answer | {"number": call["number"]}, piece)
