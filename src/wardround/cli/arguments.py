"""The arguments that several commands share, and how each command ends on an error."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

import typer

from wardround.cli.console import console, print_timed
from wardround.core.errors import InputError, WardroundError

Study = Annotated[Path, typer.Argument(help="The study file.")]
RunFolder = Annotated[Path, typer.Option(metavar="RUN", help="The run's folder.")]
Model = Annotated[Path, typer.Argument(help="The model folder of a run: RUN/model.")]
Results = Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results.")]
Device = Annotated[Literal["auto", "cpu", "cuda"], typer.Option(help="Where to compute.")]
Precision = Annotated[
    Literal["auto", "fp32", "bf16"], typer.Option(help="auto is bf16 where that is fast.")
]
Features = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Keep the computed features here, for reuse.")
]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Change one key of the study, as in federation.rounds=5. Repeatable.",
    ),
]


@contextmanager
def messages_for_errors() -> Iterator[None]:
    try:
        yield
    except (WardroundError, OSError) as error:
        print_timed(console(stderr=True), f"Error: {error}", "red")
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from error
    except KeyboardInterrupt as error:
        print_timed(
            console(stderr=True), "Interrupted. The same command continues an unfinished run."
        )
        raise typer.Exit(1) from error
