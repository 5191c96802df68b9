"""The SQLite file that records what was received, answered and sent."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wardround.core.errors import InputError

#: What a full or failing disk raises.
DISK_ERRORS = (OSError, sqlite3.OperationalError)

_FORMAT = 1
_SCHEMA = f"""
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA wal_autocheckpoint = 64;
PRAGMA secure_delete = ON;
BEGIN;
CREATE TABLE IF NOT EXISTS model (task TEXT, sha256 TEXT);
-- A job is what gets one result: an image, a clip or a CT series.
CREATE TABLE IF NOT EXISTS jobs (
    key TEXT PRIMARY KEY,
    name TEXT,                      -- in the log, and of its results' folder
    uid TEXT,
    modality TEXT,
    is_series INTEGER DEFAULT 0,
    state TEXT,                     -- waiting, done, failed or passed over
    reason TEXT DEFAULT '',
    changed REAL,                   -- when a scan last came, or the state was set
    kept INTEGER DEFAULT 1,         -- 0 once its scans are deleted
    revision INTEGER DEFAULT 0,     -- rises with each scan and broken transfer
    in_transfer INTEGER DEFAULT 0,
    broken_at INTEGER DEFAULT 0,    -- the revision at the last broken transfer
    starts INTEGER DEFAULT 0,
    crashes INTEGER DEFAULT 0,
    version INTEGER DEFAULT 0,      -- how many results it has had
    protocol TEXT,
    slices INTEGER
);
CREATE INDEX IF NOT EXISTS queue ON jobs (is_series, starts) WHERE state = 'waiting';
CREATE INDEX IF NOT EXISTS expiry ON jobs (changed) WHERE kept;
CREATE INDEX IF NOT EXISTS protocols ON jobs (protocol, changed) WHERE is_series;
-- A row outlives its file, so that a repeated scan is known. `facts` is NULL once the file is gone.
CREATE TABLE IF NOT EXISTS scans (
    key TEXT PRIMARY KEY, job TEXT, time REAL, first INTEGER, last INTEGER, facts TEXT
);
CREATE INDEX IF NOT EXISTS scans_of_job ON scans (job);
-- Result files that the archive has not taken yet.
CREATE TABLE IF NOT EXISTS outbox (
    path TEXT PRIMARY KEY, folder TEXT, job TEXT, sop_class TEXT,
    tries INTEGER DEFAULT 0, due REAL DEFAULT 0
);
CREATE INDEX IF NOT EXISTS outbox_of_folder ON outbox (folder);
-- Result folders that the archive has taken in full, or that were withdrawn.
CREATE TABLE IF NOT EXISTS delivered (folder TEXT PRIMARY KEY, time REAL);
CREATE INDEX IF NOT EXISTS delivery_times ON delivered (time);
PRAGMA user_version = {_FORMAT};
COMMIT;
"""


class Ledger:
    def __init__(self, path: Path) -> None:
        path.touch(0o600)
        self._lock = threading.RLock()
        self._database = sqlite3.connect(path, check_same_thread=False)
        self._database.row_factory = sqlite3.Row
        try:
            if self._database.execute("PRAGMA user_version").fetchone()[0] > _FORMAT:
                raise InputError(f"{path} was made by a later wardround. Upgrade to open it.")
            self._database.executescript(_SCHEMA)
        except sqlite3.DatabaseError as error:
            raise InputError(f"{path} cannot be opened: {error}.") from error

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """Keep other threads out. The changes are on disk when the block ends, or none is."""
        with self._lock, self._database:
            yield self._database

    def run(self, statement: str, *values: object) -> list[sqlite3.Row]:
        with self.transaction() as database:
            return database.execute(statement, values).fetchall()

    def close(self) -> None:
        with self._lock:
            self._database.close()
