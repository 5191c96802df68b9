"""An engine that runs all sites in this process, in turn. Messages are still encoded as bytes."""

from collections.abc import Callable, Mapping


class LocalEngine:
    def __init__(self, handlers: Mapping[str, Callable[[bytes], bytes]]) -> None:
        self._handlers = handlers
        self._requests: dict[str, bytes] = {}

    def send(self, site: str, request: bytes) -> None:
        self._requests[site] = request

    def receive(self) -> tuple[str, bytes]:
        site = next(iter(self._requests))
        return site, self._handlers[site](self._requests.pop(site))

    def work_done(self, site: str) -> float:
        return 0.0
