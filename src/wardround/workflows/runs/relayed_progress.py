"""Turn the bars of a site's work on one request into one fraction, which only grows."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Self

from wardround.core.progress import Advance, Progress, ShareDone


class RelayedProgress(Progress):
    """Shows progress at the site, and passes on nothing but the fraction that is done."""

    def __init__(self, shown: Progress, relay: Callable[[float], None]) -> None:
        self._shown, self._relay = shown, relay
        self._done = ShareDone()
        self._open_bars = 0

    def anew_for(self, handle: Callable[[bytes], bytes]) -> Callable[[bytes], bytes]:
        """Wrap the site's handler, so that each request counts from 0."""

        def from_zero(request: bytes) -> bytes:
            self._done = ShareDone()
            return handle(request)

        return from_zero

    def about(self, site: str) -> Self:
        return self

    @contextmanager
    def bar(self, title: str, total: float) -> Iterator[Advance]:
        # Nobody knows yet how many bars will follow, so this one fills half of what is left.
        with self._relayed(title, total, 0.5) as advance:
            yield advance

    def last_bar(self, title: str, total: float) -> AbstractContextManager[Advance]:
        return self._relayed(title, total, 1)

    @contextmanager
    def _relayed(self, title: str, total: float, share: float) -> Iterator[Advance]:
        # A bar inside another is a step of that one, as a round is of a site's own training.
        per_unit = 0 if self._open_bars else share * (1 - self._done.value) / (total or 1)
        with self._shown.bar(title, total) as show:

            def advance(amount: float) -> None:
                self._relay(self._done.reach(self._done.value + amount * per_unit))
                show(amount)

            self._open_bars += 1
            try:
                yield advance
            finally:
                self._open_bars -= 1

    def say(self, text: str) -> None:
        self._shown.say(text)

    def warn(self, text: str) -> None:
        self._shown.warn(text)
