"""Keep a run's status.json and report.html current, on a thread that training never waits for."""

import logging
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wardround.core.files import partial_path
from wardround.core.task import Json
from wardround.report.pages import WRITING_A_PAGE
from wardround.report.status.heartbeat import HEARTBEAT_FILE, Ending, Heartbeat, this_machine
from wardround.report.status.page import holds_report, status_page
from wardround.report.status.reading import read_status
from wardround.workflows.comparison.across_sites import has_work_left
from wardround.workflows.comparison.of_a_run import RunComparison
from wardround.workflows.runs.run_folder import RunWriter

_SECONDS_BETWEEN_BEATS = 1.0
_SECONDS_BETWEEN_PAGES = 3.0
# A long run's page takes longer to make, and is made less often to stay within this.
_PAGES_SHARE_OF_A_CORE = 0.01

_log = logging.getLogger("wardround")


@contextmanager
def watching(writer: RunWriter, site: str | None = None, *, local: bool = False) -> Iterator[None]:
    """Show the run's status during the block, and then how it ended.

    `site` names the site whose folder this is. With `local`, all sites take turns in this process.
    """
    if _is_over(writer, site) and not (writer.run.folder / HEARTBEAT_FILE).exists():
        yield
        return
    watcher, over = _Watcher(writer, site, local), threading.Event()

    def watch() -> None:
        while not over.wait(_SECONDS_BETWEEN_BEATS):
            watcher.update()

    watcher.update()
    thread = threading.Thread(target=watch, name="wardround-watcher", daemon=True)
    thread.start()
    ending: Ending = "interrupted"
    try:
        yield
        ending = "left"
    except Exception:
        ending = "failed"
        raise
    finally:
        over.set()
        thread.join()
        watcher.update(ending)


def _is_over(writer: RunWriter, site: str | None) -> bool:
    """A finished run may still have to hand over its model, or to compare it."""
    if not writer.run.finished or writer.checkpoints.exist:
        return False
    comparison = RunComparison(writer)
    return not (has_work_left(comparison) and site in (None, *comparison.sites()))


class _Watcher:
    def __init__(self, writer: RunWriter, site: str | None, local: bool) -> None:
        self._writer, self._site, self._local = writer, site, local
        self._run, self._activity = writer.run, writer.activity
        self._next_page = 0.0

    def update(self, ending: Ending | None = None) -> None:
        try:
            self._beat(ending)
            if ending or time.monotonic() >= self._next_page:
                self._write_page()
        except Exception:
            # A run is worth more than its status, which says so itself if it falls silent.
            _log.debug("The run's status could not be written.", exc_info=True)

    def _beat(self, ending: Ending | None) -> None:
        file = self._run.folder / HEARTBEAT_FILE
        if ending and _is_over(self._writer, self._site):
            file.unlink(missing_ok=True)
            return
        study = self._writer.unsized
        beat = Heartbeat(
            time=time.time(),
            machine=this_machine(),
            pid=os.getpid(),
            ending=ending,
            site=self._site,
            trains=not study.evaluated,
            stage=self._activity.stage,
            roles={name: site.role for name, site in study.sites.items()},
            sites=self._sites(),
        )
        _replace(file, beat.as_json())

    def _sites(self) -> Json:
        names = [self._site] if self._site else self._writer.unsized.sites
        sites = {name: self._activity.state_of(name) for name in names}
        if self._local:
            at_work = next((name for name in sites if sites[name]["doing"]), None)
            for name, state in sites.items():
                state |= {"connected": None, "doing": state["doing"] * (name == at_work)}
        return sites

    def _write_page(self) -> None:
        started, report = time.thread_time(), self._run.report
        with WRITING_A_PAGE:
            if not holds_report(report):
                _replace(report, status_page(read_status(self._run.folder)))
        pause = (time.thread_time() - started) / _PAGES_SHARE_OF_A_CORE
        self._next_page = time.monotonic() + max(_SECONDS_BETWEEN_PAGES, pause)


def _replace(file: Path, text: str) -> None:
    """Replace a file whole. It is not flushed to disk, which would hold up the checkpoints."""
    partial = partial_path(file)
    partial.write_text(text, encoding="utf-8", errors="replace")
    partial.replace(file)
