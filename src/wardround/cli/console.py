"""Where the commands print. Users' text is printed as it is, and never read as markup."""

import io
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout

from rich.console import Console


def console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


def print_timed(output: Console, text: str, style: str | None = None) -> None:
    """Print a message. In a file or a journal, each of its lines begins with the time."""
    if not output.is_terminal:
        now = time.strftime("%Y-%m-%d %H:%M:%S")
        text = "\n".join(f"{now} {line}" for line in text.split("\n"))
    output.print(text, style=style)


@contextmanager
def timed_results() -> Iterator[None]:
    """Give the time to the block's standard output too, as the end of a run's log."""
    if console().is_terminal:
        yield
        return
    with redirect_stdout(io.StringIO()) as results:
        yield
    print_timed(console(), "\n".join(filter(str.strip, results.getvalue().splitlines())))
