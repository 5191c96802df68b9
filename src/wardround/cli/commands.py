"""The `wardround` command."""

from pathlib import Path
from typing import Annotated, Literal

import typer

import wardround
from wardround.cli.allocator import collect_garbage_seldom, keep_freed_memory
from wardround.cli.arguments import (
    Device,
    Features,
    Model,
    Precision,
    Results,
    RunFolder,
    Settings,
    Study,
    messages_for_errors,
)
from wardround.cli.check import check
from wardround.cli.compare import compare, report
from wardround.cli.console import timed_results
from wardround.cli.deployment import fetch, job, join, provision, serve
from wardround.cli.display import (
    console,
    results_of,
    show_best_frames,
    show_cautions,
    show_doses,
    show_results,
    show_run,
)
from wardround.cli.listen import listen
from wardround.cli.status import status
from wardround.cli.terminal_progress import TerminalProgress
from wardround.core.errors import raise_problems
from wardround.imaging.labels.format_names import LabelFormat

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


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
    keep_freed_memory()
    collect_garbage_seldom()


def demo(
    task: Annotated[str | None, typer.Argument(help="One task; by default, all.")] = None,
    out: Results = Path("wardround-demo"),
    settings: Settings = None,
) -> None:
    """Train and predict on generated phantoms."""
    demos = wardround.demo(task, out, overrides=settings or (), progress=TerminalProgress())
    for done in demos.values():
        show_results(results := results_of(done.run))
        console().print(f"Study: {done.study}\nModel: {done.run.model}")
        console().print(f"Predictions and pictures: {done.study.parent / 'predictions'}")
        show_cautions(results)
    console().print(f"\nThe report is {out / 'report.html'}")


def init(
    task: Annotated[str, typer.Argument(help="The study's task, such as detect.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="Where to write.")] = Path("study.toml"),
) -> None:
    """Write a commented study file."""
    path = wardround.init(task, out)
    console().print(
        f"Wrote {path}. Point its sites at your data, then run `wardround check` on it."
    )


def train(study: Study, out: RunFolder, settings: Settings = None, cache: Features = None) -> None:
    """Train a study with all sites on this machine, or continue an unfinished run."""
    run = wardround.train(
        study, out, overrides=settings or (), cache=cache, progress=TerminalProgress()
    )
    with timed_results():
        show_run(run)


def predict(
    model: Model,
    input: Annotated[Path, typer.Argument(help="A file, or a folder of them.")],
    out: Results,
    min_score: Annotated[
        float | None, typer.Option(help="Use this threshold in place of the validated ones.")
    ] = None,
    no_reports: Annotated[
        bool, typer.Option("--no-reports", help="Ignore the reports' text.")
    ] = False,
    error_rate: Annotated[
        float | None, typer.Option(help="Answer at this error rate in place of the study's.")
    ] = None,
    device: Device = "auto",
    precision: Precision = "auto",
) -> None:
    """Run a model on new files."""
    done = wardround.predict(
        model,
        input,
        out,
        min_score=min_score,
        error_rate=error_rate,
        reports=False if no_reports else None,
        device=device,
        precision=precision,
        progress=TerminalProgress(),
    )
    show_best_frames(done.best_frames, done.best_planes)
    console().print(f"Inputs read: {done.inputs}. Results: {len(done.results)}, in {done.file}")
    raise_problems(done.problems)


def evaluate(
    model: Model,
    data: Annotated[Path, typer.Argument(help="A labelled folder, laid out as a site's.")],
    out: Results,
    split: Annotated[
        Literal["train", "val", "test", "all"] | None,
        typer.Option(help="Score this split; by default, all cases that did not train the model."),
    ] = None,
    patient_pattern: Annotated[
        str | None, typer.Option(help="The site's patient_pattern, which decides its splits.")
    ] = None,
    skip_damaged: Annotated[
        bool, typer.Option("--skip-damaged", help="Name and leave out a few damaged images.")
    ] = False,
    labels: Annotated[
        LabelFormat | None,
        typer.Option(help="Which labels to read, if DATA has several kinds."),
    ] = None,
    centre: Annotated[
        str | None, typer.Option(help="Take only this centre's cases from a SynthRAD folder.")
    ] = None,
    deformable: Annotated[
        bool, typer.Option("--deformable", help="Register each CT deformably before scoring.")
    ] = False,
    dose: Annotated[
        bool, typer.Option("--dose", help="Compare doses too, and write a commissioning report.")
    ] = False,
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
        skip_damaged=skip_damaged,
        labels=labels,
        centre=centre,
        deformable=deformable or None,
        dose=dose or None,
        device=device,
        precision=precision,
        progress=TerminalProgress(),
    )
    from wardround.report.run_record import read_evaluation

    show_results(results := read_evaluation(out, model))
    if dose:
        show_doses(metrics["mean"])
        console().print(f"The commissioning report is {out / 'commissioning.html'}")
    console().print(f"The scores with intervals are in {out / 'review.html'} and {out / 'tables'}")
    console().print(f"All figures are in {out / 'metrics.json'}")
    show_cautions(results)


def export(model: Model, out: Results) -> None:
    """Write a model as ONNX, and check it against PyTorch."""
    done = wardround.export(model, out, progress=TerminalProgress())
    for file, difference in done.differences.items():
        console().print(f"{out / file} agrees with PyTorch to {difference:.0e}.")
    console().print(f"{out / 'README.md'} says how to use it without wardround.")


_ON_ONE_MACHINE = (demo, init, check, train, status, compare, report, predict, evaluate, export)
for command in (*_ON_ONE_MACHINE, listen, provision, fetch, serve, join, job):
    app.command()(messages_for_errors()(command))
