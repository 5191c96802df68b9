"""The scans that were received: keeping them, knowing them again, and deleting them."""

import json
import sqlite3
import threading
import time
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from wardround.node import limits
from wardround.node.folder import Folder, remove
from wardround.node.ledger import DISK_ERRORS, Ledger
from wardround.node.scans import CANNOT_UNDERSTAND, OUT_OF_RESOURCES, RefusalError, Scan
from wardround.node.wholeness import Arrival, SliceFacts

DAY = 24 * 3600
# So many series of one protocol with the same count make that count its usual one.
_SERIES_FOR_USUAL_COUNT = 2


class Inbox:
    def __init__(self, folder: Folder, ledger: Ledger) -> None:
        self._folder, self._ledger = folder, ledger
        #: Set whenever there may be something new to answer.
        self.changed = threading.Event()
        #: For each series, how many open associations are sending it.
        self._transfers: Counter[str] = Counter()
        #: Ended transfers that a full disk has kept out of the ledger, and whether they broke off.
        self._unrecorded: dict[str, bool] = {}
        self._recover()

    def add(self, scan: Scan, file: Path) -> bool:
        """Keep a synced file for good. Return False for one that has had its result already."""
        path, now = self._folder.scan(scan.job, scan.key), time.time()
        with self._ledger.transaction() as database:
            job = database.execute("SELECT * FROM jobs WHERE key = ?", (scan.job,)).fetchone()
            known = database.execute("SELECT 1 FROM scans WHERE key = ?", (scan.key,)).fetchone()
            if known and job["state"] == "done":
                return False
            if not known:
                _require_room(database, scan, is_new=job is None)
            _insert_job(database, scan.job, scan, "waiting")
            (revision,) = database.execute(
                "UPDATE jobs SET state = 'waiting', reason = '', changed = ?, kept = 1, uid = ?, "
                "revision = revision + 1, in_transfer = is_series, starts = 0, crashes = 0 "
                "WHERE key = ? RETURNING revision",
                (now, scan.uid, scan.job),
            ).fetchone()
            database.execute(
                "INSERT INTO scans VALUES (:key, :job, :now, :revision, :revision, :facts) "
                "ON CONFLICT DO UPDATE SET last = :revision, facts = :facts",
                {"key": scan.key, "job": scan.job, "now": now, "revision": revision}
                | {"facts": json.dumps(scan.facts)},
            )
            if job and job["state"] == "done":  # a late slice shows that its result was of a part
                _withdraw_result(database, scan.job)
            was_there = path.exists()
            try:
                self._folder.place(file, path)
                database.commit()
            except DISK_ERRORS:
                if not was_there:
                    path.unlink(missing_ok=True)
                raise
        self.changed.set()
        return True

    def pass_over(self, scan: Scan) -> None:
        """Record the reason, once for each series."""
        with self._ledger.transaction() as database:
            _insert_job(database, f"{scan.series_key} {scan.unwanted}", scan, "passed over")

    def begin_transfer(self, series: str) -> None:
        with self._ledger.transaction():
            self._transfers[series] += 1

    def end_transfers(self, begun: Collection[str], broken: Collection[str]) -> None:
        with self._ledger.transaction():
            self._transfers -= Counter(begun)
            for series in {*begun, *broken}:
                self._unrecorded[series] = self._unrecorded.get(series) or series in broken
        with suppress(*DISK_ERRORS):
            self.record_transfers()
        self.changed.set()

    def record_transfers(self) -> None:
        with self._ledger.transaction() as database:
            for series, broken in self._unrecorded.items():
                database.execute(
                    "UPDATE jobs SET in_transfer = :open, revision = revision + :broken, "
                    "broken_at = CASE WHEN :broken THEN revision + 1 ELSE broken_at END "
                    "WHERE key = :key AND state = 'waiting'",
                    {"key": series, "broken": broken, "open": series in self._transfers},
                )
            database.commit()
            self._unrecorded.clear()

    def arrivals(self, series: str) -> list[Arrival] | None:
        """Return a series' slices, or None if some have been deleted."""
        rows = self._ledger.run("SELECT facts, time, first, last FROM scans WHERE job = ?", series)
        if any(row["facts"] is None for row in rows):
            return None
        return [Arrival(SliceFacts(*json.loads(facts)), *others) for facts, *others in rows]

    def usual_count(self, series: str, protocol: str) -> int:
        """How many slices the protocol's latest other series had, or 0 if they differ."""
        rows = self._ledger.run(
            "SELECT slices FROM jobs WHERE is_series AND protocol = ? AND protocol != '' "
            "AND state = 'done' AND key != ? ORDER BY changed DESC LIMIT ?",
            protocol,
            series,
            _SERIES_FOR_USUAL_COUNT,
        )
        counts = {int(row["slices"]) for row in rows}
        return counts.pop() if len(rows) == _SERIES_FOR_USUAL_COUNT and len(counts) == 1 else 0

    def delete_expired(self, keep_days: float) -> None:
        """Delete scans that wait for nothing. Of an answered one, only its hash is remembered."""
        expired = "kept AND state != 'waiting' AND changed <= ?"
        oldest = time.time() - keep_days * DAY
        with self._ledger.transaction() as database:
            # A few at a time, since the receiver waits meanwhile.
            query = f"SELECT key, version, state FROM jobs WHERE {expired} LIMIT 100"
            for key, version, state in database.execute(query, (oldest,)).fetchall():
                remove(self._folder.received / key)
                database.execute("UPDATE jobs SET kept = 0, uid = NULL WHERE key = ?", (key,))
                if version or state == "done":
                    database.execute("UPDATE scans SET facts = NULL WHERE job = ?", (key,))
                else:
                    database.execute("DELETE FROM scans WHERE job = ?", (key,))

    def _recover(self) -> None:
        """Undo what was under way when the node last stopped."""
        self._ledger.run(
            "UPDATE jobs SET in_transfer = 0, revision = revision + 1, broken_at = revision + 1 "
            "WHERE state = 'waiting' AND in_transfer"
        )
        # A file that the ledger lacks was never acknowledged.
        for path in self._folder.received.glob(f"{'[0-9a-f]' * 32}/*.dcm"):
            if not self._ledger.run(
                "SELECT 1 FROM scans WHERE key = ? AND facts NOTNULL", path.stem
            ):
                path.unlink()


def _insert_job(database: sqlite3.Connection, key: str, scan: Scan, state: str) -> None:
    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{key[:12]}"
    is_series, protocol = bool(scan.facts), scan.facts and scan.facts.protocol
    database.execute(
        "INSERT OR IGNORE INTO jobs (key, name, uid, modality, is_series, protocol, state, reason, "
        "changed) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (
            key,
            name,
            scan.uid,
            scan.modality,
            is_series,
            protocol,
            state,
            scan.unwanted,
            time.time(),
        ),
    )


def _withdraw_result(database: sqlite3.Connection, job: str) -> None:
    query = "REPLACE INTO delivered SELECT folder, ? FROM outbox WHERE job = ?"
    database.execute(query, (time.time(), job))
    database.execute("DELETE FROM outbox WHERE job = ?", (job,))


def _require_room(database: sqlite3.Connection, scan: Scan, *, is_new: bool) -> None:
    if is_new:
        (waiting,) = database.execute(
            "SELECT count(*) FROM jobs WHERE state = 'waiting'"
        ).fetchone()
        if waiting >= limits.QUEUE:
            raise RefusalError(OUT_OF_RESOURCES, "Too many scans are waiting")
    else:
        query = "SELECT count(*) FROM scans WHERE job = ?"
        if database.execute(query, (scan.job,)).fetchone()[0] >= limits.SLICES:
            raise RefusalError(CANNOT_UNDERSTAND, "Its series has too many slices")
