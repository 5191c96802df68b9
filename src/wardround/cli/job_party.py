"""The program that a FLARE job starts for each party. What it prints goes to the party's log."""

import socket
from pathlib import Path

import typer

from wardround.cli.allocator import keep_freed_memory
from wardround.cli.arguments import messages_for_errors
from wardround.cli.console import timed_results
from wardround.cli.display import console, show_run
from wardround.cli.terminal_progress import TerminalProgress
from wardround.engines.job import COORDINATOR
from wardround.engines.job.party import take_over
from wardround.engines.job.pipe import Pipe

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)


@app.command()
def main(study: Path, out: Path, name: str, sockets: list[str]) -> None:
    """Each of `sockets` is SITE=DESCRIPTOR."""
    keep_freed_memory()
    pairs = (pair.split("=") for pair in sockets)
    pipes = {site: Pipe(socket.socket(fileno=int(descriptor))) for site, descriptor in pairs}
    try:
        with messages_for_errors(), take_over(out, name):
            # Imported late, so that an older job stops without waiting for PyTorch to load here.
            from wardround.workflows.deployment.job_parties import coordinate_job, take_part_in_job

            if name == COORDINATOR:
                run = coordinate_job(study, out, pipes, TerminalProgress())
            else:
                run = take_part_in_job(study, out, name, pipes[name], TerminalProgress())
            with timed_results():
                show_run(run)
    except typer.Exit:
        console().print(
            f"In a job, --out is {out / name}, and submitting the job again restarts every party."
        )
        raise


if __name__ == "__main__":
    app()
