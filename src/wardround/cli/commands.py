"""The `wardround` command."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

import typer

import wardround
from wardround.cli.display import TerminalProgress, console, show_metrics
from wardround.core.errors import InputError, WardroundError, raise_problems

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

Model = Annotated[Path, typer.Argument(help="The model folder of a run: RUN/model.")]
Results = Annotated[Path, typer.Option(metavar="DIR", help="The folder for the results.")]
Device = Annotated[Literal["auto", "cpu", "cuda"], typer.Option(help="Where to compute.")]
Precision = Annotated[
    Literal["auto", "fp32", "bf16"], typer.Option(help="auto is bf16 where that is fast.")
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
def _messages_for_errors() -> Iterator[None]:
    try:
        yield
    except (WardroundError, OSError) as error:
        console(stderr=True).print(f"Error: {error}", style="red")
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from error
    except KeyboardInterrupt as error:
        console(stderr=True).print("Interrupted. The same command continues an unfinished run.")
        raise typer.Exit(1) from error


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        console().print(f"wardround {version('wardround')}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Train one imaging model across hospitals. For research; not a medical device."""


@app.command()
@_messages_for_errors()
def demo(
    task: Annotated[str | None, typer.Argument(help="One task; by default, all.")] = None,
    out: Results = Path("wardround-demo"),
    settings: Settings = None,
) -> None:
    """Train and predict on generated phantoms."""
    demos = wardround.demo(task, out, overrides=settings or (), progress=TerminalProgress())
    for done in demos.values():
        show_metrics(done.run.metrics)
        console().print(f"Study: {done.study}\nModel: {done.run.model}")
        console().print(f"Predictions and pictures: {done.predictions.file.parent}")


@app.command()
@_messages_for_errors()
def init(
    task: Annotated[str, typer.Argument(help="The study's task, such as detect.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write.")] = Path("study.toml"),
) -> None:
    """Write a commented study file."""
    path = wardround.init(task, out)
    console().print(
        f"Wrote {path}. Point its sites at your data, then run `wardround train` on it."
    )


@app.command()
@_messages_for_errors()
def train(
    study: Annotated[Path, typer.Argument(help="The study file.")],
    out: Annotated[Path, typer.Option(metavar="RUN", help="The run's folder.")],
    settings: Settings = None,
    cache: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the sites' features here, for reuse.")
    ] = None,
) -> None:
    """Train a study with all sites on this machine, or continue an unfinished run."""
    run = wardround.train(
        study, out, overrides=settings or (), cache=cache, progress=TerminalProgress()
    )
    show_metrics(run.metrics)
    console().print(f"These are scores on test data. The model is in {run.model}")


@app.command()
@_messages_for_errors()
def predict(
    model: Model,
    input: Annotated[Path, typer.Argument(help="A file, or a folder of them.")],
    out: Results,
    min_score: Annotated[
        float | None, typer.Option(help="Use this threshold in place of the validated one.")
    ] = None,
    no_reports: Annotated[
        bool, typer.Option("--no-reports", help="Ignore the reports' text.")
    ] = False,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Run a model on new files."""
    done = wardround.predict(
        model,
        input,
        out,
        min_score=min_score,
        reports=False if no_reports else None,
        device=device,
        precision=precision,
        progress=TerminalProgress(),
    )
    console().print(f"Inputs read: {done.inputs}. Results: {len(done.results)}, in {done.file}")
    raise_problems(done.problems)


@app.command()
@_messages_for_errors()
def evaluate(
    model: Model,
    data: Annotated[Path, typer.Argument(help="A labelled folder, laid out as a site's.")],
    out: Results,
    split: Annotated[
        Literal["train", "val", "test"] | None,
        typer.Option(help="Score only this split; by default, every case."),
    ] = None,
    patient_pattern: Annotated[
        str | None, typer.Option(help="The site's patient_pattern, which decides its splits.")
    ] = None,
    labels: Annotated[
        Literal["yolo", "coco"] | None, typer.Option(help="Which boxes to read, if DATA has both.")
    ] = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Score a model on labelled data."""
    metrics = wardround.evaluate(
        model,
        data,
        out,
        split=split,
        patient_pattern=patient_pattern,
        labels=labels,
        device=device,
        precision=precision,
        progress=TerminalProgress(),
    )
    show_metrics(metrics)
    console().print(f"All figures are in {out / 'metrics.json'}")
