"""What a site computes once from its files, kept on disk so that memory stays flat."""

import sqlite3
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Self

from wardround.core.errors import WardroundError
from wardround.core.files import make_folder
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
            self._database.execute(
                "CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value BLOB)"
            )
        except sqlite3.DatabaseError as error:
            raise WardroundError(
                f"{self._file}: {error}. It is only a cache: delete it."
            ) from error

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

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._database.close()
