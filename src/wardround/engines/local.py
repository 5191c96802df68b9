"""All sites in this process, one after another. Messages are still real bytes."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class LocalEngine:
    handlers: Mapping[str, Callable[[bytes], bytes]]

    def exchange(self, requests: Mapping[str, bytes]) -> Iterator[tuple[str, bytes]]:
        for site, request in requests.items():
            yield site, self.handlers[site](request)
