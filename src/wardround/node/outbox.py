"""The result files that wait for the archive. They are sent as stored, under the same UIDs."""

import sqlite3
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from wardround.node.folder import Folder, remove
from wardround.node.inbox import DAY
from wardround.node.ledger import Ledger

_FILES_AT_ONCE = 500
_LONGEST_WAIT_SECONDS = 300


class Parcel(NamedTuple):
    #: Within the results' folder.
    path: str
    folder: str
    sop_class: str
    tries: int


class Outbox:
    def __init__(self, folder: Folder, ledger: Ledger, *, sends: bool) -> None:
        self._folder, self._ledger, self._sends = folder, ledger, sends
        self.changed = threading.Event()
        # Whoever starts the node again may have mended what the archive refused.
        ledger.run("UPDATE outbox SET tries = 0, due = 0 WHERE tries")

    def add(
        self, database: sqlite3.Connection, job: str, folder: str, files: Mapping[str, str]
    ) -> None:
        """Queue a result's files, within the transaction that records the result."""
        if self._sends:
            database.executemany(
                "INSERT INTO outbox (path, folder, job, sop_class) VALUES (?, ?, ?, ?)",
                [(f"{folder}/{path}", folder, job, kind) for path, kind in files.items()],
            )
            self.changed.set()

    def count(self) -> int:
        return int(self._ledger.run("SELECT count(*) FROM outbox")[0][0])

    def due(self) -> list[Parcel]:
        rows = self._ledger.run(
            "SELECT path, folder, sop_class, tries FROM outbox WHERE due <= ? LIMIT ?",
            time.time(),
            _FILES_AT_ONCE,
        )
        return [Parcel(*row) for row in rows]

    def file_of(self, parcel: Parcel) -> Path | None:
        """Return None for a parcel that has been withdrawn since it was listed."""
        is_queued = self._ledger.run("SELECT 1 FROM outbox WHERE path = ?", parcel.path)
        return self._folder.results / parcel.path if is_queued else None

    def postpone(self, parcel: Parcel) -> None:
        due = time.time() + min(2**parcel.tries, _LONGEST_WAIT_SECONDS)
        self._ledger.run(
            "UPDATE outbox SET tries = tries + 1, due = ? WHERE path = ?", due, parcel.path
        )

    def strike(self, parcel: Parcel) -> bool:
        """Take a parcel off the list. Return whether it was the last of its result."""
        with self._ledger.transaction() as database:
            database.execute("DELETE FROM outbox WHERE path = ?", (parcel.path,))
            rest = database.execute("SELECT 1 FROM outbox WHERE folder = ?", (parcel.folder,))
            if is_last := not rest.fetchone():
                database.execute(
                    "REPLACE INTO delivered VALUES (?, ?)", (parcel.folder, time.time())
                )
        return is_last

    def delete_expired(self, keep_days: float) -> None:
        """Delete results that the archive holds, since they show the scan too."""
        query = "SELECT folder FROM delivered WHERE time <= ? LIMIT 100"
        for (folder,) in self._ledger.run(query, time.time() - keep_days * DAY):
            remove(self._folder.results / folder)
            self._ledger.run("DELETE FROM delivered WHERE folder = ?", folder)
