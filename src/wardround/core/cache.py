"""What a site computes once from its files, kept on disk so that memory stays flat."""

import sqlite3
from collections.abc import Callable, Iterable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Self

from wardround.core.errors import WardroundError
from wardround.core.files import make_folder
from wardround.core.progress import Progress
from wardround.core.seeds import digest


def method_key(*settings: object) -> str:
    """The start of a key. It changes with the settings, and with each release's preprocessing."""
    return digest(version("wardround"), *settings)[:24]


class Cache:
    """Bytes by key. A key is a hash of all that the value was computed from, so none goes stale."""

    def __init__(self, folder: Path | None = None) -> None:
        """Without a folder, SQLite keeps a nameless file that goes when the cache is closed."""
        self._file = make_folder(folder, private=True) / "cache.sqlite" if folder else None
        if self._file:
            self._file.touch(mode=0o600)
        self._database = sqlite3.connect(self._file or "", timeout=600)
        try:
            # The system caches the file anyway, and one process may hold fifty of them.
            self._database.execute("PRAGMA cache_size = -256")
            self._database.execute(
                "CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value BLOB)"
            )
        except sqlite3.DatabaseError as error:
            raise WardroundError(
                f"{self._file}: {error}. It is only a cache: delete it."
            ) from error

    @property
    def lasts(self) -> bool:
        return self._file is not None

    def __contains__(self, key: str) -> bool:
        found = self._database.execute("SELECT 1 FROM entries WHERE key = ?", (key,))
        return found.fetchone() is not None

    def __getitem__(self, key: str) -> bytes:
        found = self._database.execute("SELECT value FROM entries WHERE key = ?", (key,))
        value: bytes = found.fetchone()[0]
        return value

    def store(self, entries: Mapping[str, bytes]) -> None:
        """All of them or, if interrupted, none."""
        with self._database:
            self._database.executemany(
                "INSERT OR IGNORE INTO entries VALUES (?, ?)", entries.items()
            )

    def fill[ItemT](
        self,
        keyed: Iterable[tuple[str, ItemT]],
        compute: Callable[[list[ItemT]], Iterable[bytes]],
        at_once: int,
        progress: Progress,
        title: str,
    ) -> None:
        """A batch is stored whole, so a resumed run forms the same batches and the same bits."""
        missing = {key: item for key, item in keyed if key not in self}
        keys = list(missing)
        with progress.bar(title, len(keys)) as advance:
            for start in range(0, len(keys), at_once):
                batch = keys[start : start + at_once]
                self.store(dict(zip(batch, compute([missing[key] for key in batch]), strict=True)))
                advance(len(batch))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._database.close()
