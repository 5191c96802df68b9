"""Progress bars and messages, independent of where they are shown."""

import copy
import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Self

Advance = Callable[[float], None]

_log = logging.getLogger("wardround")


class ShareDone:
    """How much of some work is done, from 0 to 1. It never falls, even if the work starts anew."""

    def __init__(self) -> None:
        self.value = 0.0

    def reach(self, done: float) -> float:
        self.value = min(1.0, max(self.value, done))
        return self.value


class Progress:
    """Writes to the `wardround` logger. The command line's subclass draws bars."""

    prefix = ""

    def about(self, site: str) -> Self:
        """Return a copy that puts the site's name before each message."""
        named = copy.copy(self)
        named.prefix = f"{site}: "
        return named

    @contextmanager
    def bar(self, title: str, total: float) -> Iterator[Advance]:
        yield lambda amount: None

    def last_bar(self, title: str, total: float) -> AbstractContextManager[Advance]:
        """A bar that no other follows before the site replies."""
        return self.bar(title, total)

    def say(self, text: str) -> None:
        _log.info("%s%s", self.prefix, text)

    def warn(self, text: str) -> None:
        _log.warning("%s%s", self.prefix, text)


class Silent(Progress):
    """Drops all messages. Use it for repeated work whose messages were already shown."""

    def say(self, text: str) -> None:
        pass

    def warn(self, text: str) -> None:
        pass
