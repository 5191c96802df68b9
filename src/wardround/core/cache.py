"""A disk cache for what a site computes from its files, so that memory use does not grow."""

import sqlite3
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from itertools import batched
from pathlib import Path
from typing import Self

from wardround.core.errors import WardroundError
from wardround.core.files import make_folder
from wardround.core.progress import Progress
from wardround.core.seeds import digest


def method_key(*settings: object) -> str:
    """Return a key prefix. It changes with the settings, and with the version of wardround."""
    return digest(version("wardround"), *settings)[:24]


class Cache:
    """A thread-safe store of bytes. Values never expire, so a key must cover all their inputs."""

    def __init__(self, folder: Path | None = None) -> None:
        """Without a folder, the cache is a temporary file that is deleted when it is closed."""
        self._file = make_folder(folder, private=True) / "cache.sqlite" if folder else None
        if self._file:
            self._file.touch(mode=0o600)
        self._database = sqlite3.connect(self._file or "", timeout=600, check_same_thread=False)
        self._lock = threading.Lock()
        try:
            # Keep SQLite's page cache small: the OS caches the file, and a process may open fifty.
            self._database.execute("PRAGMA cache_size = -256")
            self._database.execute(
                "CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value BLOB)"
            )
        except sqlite3.DatabaseError as error:
            message = f"{self._file}: {error}. It is only a cache: delete it."
            raise WardroundError(message) from error

    @property
    def lasts(self) -> bool:
        return self._file is not None

    def __contains__(self, key: str) -> bool:
        with self._lock:
            found = self._database.execute("SELECT 1 FROM entries WHERE key = ?", (key,))
            return found.fetchone() is not None

    def __getitem__(self, key: str) -> bytes:
        with self._lock:
            found = self._database.execute("SELECT value FROM entries WHERE key = ?", (key,))
            if (row := found.fetchone()) is None:
                raise KeyError(key)
            return bytes(row[0])

    def store(self, entries: Mapping[str, bytes]) -> None:
        """Store all of the entries or, if interrupted, none."""
        with self._lock, self._database:
            self._database.executemany(
                "INSERT OR IGNORE INTO entries VALUES (?, ?)", entries.items()
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._database.close()


@dataclass(frozen=True)
class Cached[ItemT]:
    """A costly function of items, such as an encoder's features, with a cache behind it."""

    cache: Cache
    key_of: Callable[[ItemT], str]
    compute: Callable[[list[ItemT]], Iterable[bytes]]
    batch_size: int = 1

    def fill(self, items: Iterable[ItemT], progress: Progress, title: str) -> None:
        """Compute what is missing. Batches are stored whole, so resuming gives the same bits."""
        missing = self._missing(items)
        with progress.bar(title, len(missing)) as advance:
            for batch in batched(missing.items(), self.batch_size, strict=False):
                self.cache.store(self._computed(dict(batch)))
                advance(len(batch))

    def read(self, items: Sequence[ItemT]) -> list[bytes]:
        """Return the values. Missing ones are computed, and stored only if the cache persists."""
        with suppress(KeyError):
            return [self.cache[self.key_of(item)] for item in items]
        fresh = self._computed(self._missing(items))
        if self.cache.lasts:
            self.cache.store(fresh)
        return [fresh.get(key) or self.cache[key] for key in map(self.key_of, items)]

    def _missing(self, items: Iterable[ItemT]) -> dict[str, ItemT]:
        return {key: item for item in items if (key := self.key_of(item)) not in self.cache}

    def _computed(self, items: Mapping[str, ItemT]) -> dict[str, bytes]:
        return dict(zip(items, self.compute(list(items.values())), strict=True))
