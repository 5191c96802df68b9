"""How long work tells whoever is watching, without knowing who that is."""

import copy
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

Advance = Callable[[float], None]

_log = logging.getLogger("wardround")


class Progress:
    """Writes to the `wardround` logger. The command line's subclass draws bars."""

    prefix = ""

    def about(self, site: str) -> Self:
        """The same watcher, with a site's name before all that it is told."""
        named = copy.copy(self)
        named.prefix = f"{site}: "
        return named

    @contextmanager
    def bar(self, title: str, total: float) -> Iterator[Advance]:
        yield lambda amount: None

    def say(self, text: str) -> None:
        _log.info("%s%s", self.prefix, text)

    def warn(self, text: str) -> None:
        _log.warning("%s%s", self.prefix, text)


class Silent(Progress):
    """For work that is repeated, of which all has been said."""

    def say(self, text: str) -> None:
        pass

    def warn(self, text: str) -> None:
        pass
