"""Progress bars for a terminal, and lines for a file or a journal."""

import datetime
import time
from collections.abc import Iterator
from contextlib import contextmanager

import rich.progress

from wardround.cli.console import console, print_timed
from wardround.core.progress import Advance, Progress

_SECONDS_BETWEEN_LOG_LINES = 30


class TerminalProgress(Progress):
    def __init__(self) -> None:
        self._console = console(stderr=True)
        self._bars = rich.progress.Progress(
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.BarColumn(),
            rich.progress.TaskProgressColumn(),
            rich.progress.TimeRemainingColumn(),
            "left",
            console=self._console,
            transient=True,
            refresh_per_second=4,
            speed_estimate_period=24 * 3600,  # one round may take longer than rich's half minute
        )

    @contextmanager
    def bar(self, title: str, total: float) -> Iterator[Advance]:
        if not self._console.is_terminal:
            yield self._log_lines(title, total)
            return
        self._bars.start()
        bar = self._bars.add_task(self.prefix + title, total=total)
        try:
            yield lambda amount: self._bars.advance(bar, amount)
        finally:
            self._bars.remove_task(bar)
            if not self._bars.tasks:
                self._bars.stop()

    def _log_lines(self, title: str, total: float) -> Advance:
        """Print a line now and then instead of a bar, for output that is not a terminal."""
        last_printed, done = time.monotonic(), 0.0
        # The speed is measured from the first step, which may be all that an earlier process did.
        first: tuple[float, float] | None = None

        def advance(amount: float) -> None:
            nonlocal done, first, last_printed
            done, now = done + amount, time.monotonic()
            started, done_then = first = first or (now, done)
            if now - last_printed > _SECONDS_BETWEEN_LOG_LINES and done_then < done < total:
                seconds = (now - started) * (total - done) / (done - done_then)
                left = datetime.timedelta(seconds=round(seconds))
                self.say(f"{title}, {done / total:.0%}, {left} left")
                last_printed = now

        return advance

    def say(self, text: str) -> None:
        print_timed(self._console, self.prefix + text)

    def warn(self, text: str) -> None:
        print_timed(self._console, self.prefix + text, "yellow")
