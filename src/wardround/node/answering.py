"""Give each waiting scan to the model, and store its result before anything is sent."""

import sqlite3
import threading
import time
from dataclasses import dataclass, field
from pathlib import Path

from wardround.node import limits
from wardround.node.conversation import Desk
from wardround.node.folder import remove, sync
from wardround.node.inbox import DAY
from wardround.node.ledger import DISK_ERRORS, Ledger
from wardround.node.model_process import Answer, ModelProcess, Request
from wardround.node.outbox import Outbox
from wardround.node.wholeness import Verdict, judge

type _Job = sqlite3.Row

_TICK_SECONDS, _DISK_RETRY_SECONDS = 0.2, 3
# The model starts on a series after this much quiet, so that it works during the rest.
_HEAD_START_SECONDS = 1
_DELETED = "it has a new slice, and its earlier ones are deleted. Send all of it once more"


@dataclass
class _Watched:
    """A waiting series, at one revision."""

    revision: int
    since: float = field(default_factory=time.monotonic)
    verdict: Verdict | None = None
    #: A result that is held back until the quiet time is over, and its folder.
    draft: tuple[Answer, Path] | None = None


class Answering:
    def __init__(
        self, desk: Desk, ledger: Ledger, outbox: Outbox, model: ModelProcess, stop: threading.Event
    ) -> None:
        self._desk, self._ledger, self._outbox, self._model = desk, ledger, outbox, model
        self._stop = stop
        self._watched: dict[str, _Watched] = {}

    def run(self) -> None:
        inbox, journal, stop = self._desk.inbox, self._desk.journal, self._stop
        while not stop.is_set():
            inbox.changed.clear()
            try:
                inbox.delete_expired(self._desk.settings.keep_days)
                self._outbox.delete_expired(self._desk.settings.keep_days)
                self._attend_to_series()
                if not self._answer_next_image():
                    inbox.changed.wait(_TICK_SECONDS)
            except DISK_ERRORS as error:
                journal.trouble("disk", f"Results cannot be stored ({error}). The scans wait.")
                stop.wait(_DISK_RETRY_SECONDS)

    def _answer_next_image(self) -> bool:
        # One that has been tried goes to the back, so that it cannot hold up the others.
        jobs = self._ledger.run(
            "SELECT * FROM jobs WHERE state = 'waiting' AND is_series = 0 "
            "ORDER BY starts, rowid LIMIT 1"
        )
        for job in jobs:
            if draft := self._draft(job):
                self._conclude(job, *draft)
        return bool(jobs)

    def _attend_to_series(self) -> None:
        self._desk.inbox.record_transfers()
        jobs = self._ledger.run(
            "SELECT * FROM jobs WHERE state = 'waiting' AND is_series = 1 ORDER BY starts, rowid"
        )
        watched = [(job, self._watch(job)) for job in jobs]
        due = []
        for job, series in watched:
            quiet = time.monotonic() - series.since
            head_start = min(_HEAD_START_SECONDS, self._desk.settings.quiet_seconds)
            if job["in_transfer"] or quiet < head_start:
                continue
            series.verdict = verdict = series.verdict or self._judge(job)
            if verdict.objection:
                self._hold(job, verdict.objection)
            elif not series.draft:
                due.append((job, series))
            elif quiet >= verdict.quiet_seconds:
                del self._watched[job["key"]]
                self._conclude(job, *series.draft)
        for job, series in due[:1]:
            series.draft = self._draft(job)
            self._desk.inbox.changed.set()

    def _watch(self, job: _Job) -> _Watched:
        series = self._watched.get(job["key"])
        if series is None or series.revision != job["revision"]:
            if series and series.draft:
                remove(series.draft[1])
            elif not series and job["version"]:
                self._desk.journal.warn(
                    f"{job['name']}: slices came after its result was made. That result lacks "
                    "them, so remove it from the archive. A new one follows."
                )
            series = self._watched[job["key"]] = _Watched(job["revision"])
        return series

    def _judge(self, job: _Job) -> Verdict:
        inbox = self._desk.inbox
        if (arrivals := inbox.arrivals(job["key"])) is None:
            return Verdict(_DELETED)
        usual = inbox.usual_count(job["key"], job["protocol"])
        return judge(arrivals, job["broken_at"], usual, self._desk.settings.quiet_seconds)

    def _hold(self, job: _Job, objection: str) -> None:
        if time.time() - job["changed"] > limits.INCOMPLETE_DAYS * DAY:
            del self._watched[job["key"]]
            answer = Answer(outcome="failed", reason=f"it never became whole: {objection}")
            self._conclude(job, answer, self._desk.folder.unfinished())
        elif job["reason"] != objection:
            self._ledger.run("UPDATE jobs SET reason = ? WHERE key = ?", objection, job["key"])
            self._desk.journal.warn(f"{job['name']} waits, as {objection}.")

    def _draft(self, job: _Job) -> tuple[Answer, Path] | None:
        """Return the model's answer and its folder, or None if it must be tried again."""
        folder, key = self._desk.folder, job["key"]
        out, source = folder.unfinished(), folder.received / key
        if job["starts"] >= limits.STARTS:
            return Answer(outcome="failed", reason="the node stopped whenever it began on it"), out
        self._model.start()
        self._count("starts", key, 1)
        request = Request(
            source=source,
            out=out,
            version=job["version"] + 1,
            only_if_familiar=not self._desk.wanted.vouches_for(job["modality"]),
        )
        answer = self._model.answer(request)
        if answer.outcome not in ("disk full", "crashed"):
            self._count("starts", key, -1)
            return answer, out
        remove(out)
        if answer.outcome == "disk full":
            # That is no fault of the scan's. One start stays, so that smaller results go first.
            self._count("starts", key, -job["starts"])
            raise OSError("the disk is full")
        if self._stop.is_set():
            return None
        if job["crashes"] + 1 >= limits.CRASHES:
            return answer.model_copy(update={"outcome": "failed"}), out
        self._count("crashes", key, 1)
        self._desk.journal.warn(f"{job['name']} will be tried again: {answer.reason}.")
        return None

    def _count(self, column: str, key: str, step: int) -> None:
        self._ledger.run(
            f"UPDATE jobs SET {column} = max({column} + ?, 0) WHERE key = ?", step, key
        )

    def _conclude(self, job: _Job, answer: Answer, draft: Path) -> None:
        """Record the answer, unless a scan has come since the model began."""
        folder, is_done = self._desk.folder, answer.outcome == "done"
        version = job["version"] + is_done
        name = job["name"] + (f"-version-{version}" if version > 1 else "")
        try:
            for path in (draft, *draft.rglob("*")) if is_done else ():
                sync(path)
            self._desk.inbox.record_transfers()
            with self._ledger.transaction() as database:
                changed = database.execute(
                    "UPDATE jobs SET state = ?, reason = ?, version = ?, changed = ?, slices = "
                    "(SELECT count(*) FROM scans WHERE job = jobs.key) "
                    "WHERE key = ? AND revision = ?",
                    (
                        answer.outcome,
                        answer.reason,
                        version,
                        time.time(),
                        job["key"],
                        job["revision"],
                    ),
                )
                if not changed.rowcount:
                    return
                if is_done:
                    # A folder of this name is from a try that was never recorded, so never sent.
                    remove(folder.results / name)
                    folder.place(draft, folder.results / name)
                    self._outbox.add(database, job["key"], name, answer.files)
        finally:
            remove(draft)
        journal = self._desk.journal
        if not is_done:
            journal.warn(f"{name} has no result: {answer.reason.rstrip('.')}.")
            return
        journal.trouble_ended("disk", "Results are stored again.")
        (journal.warn if answer.reason else journal.say)(f"{name} is done. {answer.reason}".strip())
