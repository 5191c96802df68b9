"""The `compare` and `report` commands."""

from pathlib import Path
from typing import Annotated

import typer

import wardround
from wardround.cli.arguments import Features, Results, Settings, Study
from wardround.cli.display import console, show_comparison
from wardround.cli.terminal_progress import TerminalProgress


def compare(
    study: Study,
    out: Results,
    ablations: Annotated[
        bool, typer.Option("--ablations", help="Also train the variants of the task's paper.")
    ] = False,
    seeds: Annotated[int, typer.Option(metavar="N", help="Repeat all with N seeds.")] = 1,
    joined: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="At a hospital: the --out of its finished `join`."),
    ] = None,
    data: Annotated[
        Path | None, typer.Option(metavar="DIR", help="With --joined: the hospital's data.")
    ] = None,
    settings: Settings = None,
    cache: Features = None,
) -> None:
    """Train each site alone, federated, personalised and pooled, and say which is better."""
    done = wardround.compare(
        study,
        out,
        ablations=ablations,
        seeds=seeds,
        joined=joined,
        data=data,
        overrides=settings or (),
        cache=cache,
        progress=TerminalProgress(),
    )
    show_comparison(done.folder)


def report(
    folder: Annotated[Path, typer.Argument(help="A run, or a comparison.")],
    tensorboard: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Also write a run's curves here, even while it trains."),
    ] = None,
) -> None:
    """Write report.html again."""
    console().print(f"Wrote {wardround.write_report(folder, tensorboard=tensorboard)}")
