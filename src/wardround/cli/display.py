"""What the terminal shows. Users' text is always printed as it is, never read as markup."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from rich import box
from rich.table import Table

from wardround.cli.console import console as console
from wardround.cli.terminal_progress import TerminalProgress as TerminalProgress

if TYPE_CHECKING:
    from wardround.workflows.runs.run_folder import Run

_SHOWN_CLIPS = 10
_MEAN = "mean of training sites"


def show_run(run: Run) -> None:
    show_metrics(run.metrics)
    console().print(f"These are scores on test data. The model is in {run.model}")
    if run.report.exists():  # a site that joined has none
        console().print(f"The report is {run.report}")


def show_metrics(metrics: Mapping[str, Any]) -> None:
    """Print a row for each site. Omit subgroups, and columns that are empty or do not fit."""
    first, *others = (name for name in metrics["mean"] if "/" not in name)
    sites = metrics["sites"].values()
    names = [first, *(name for name in others if any(site[name] is not None for site in sites))]
    free_width = console().width - max(map(len, [_MEAN, *metrics["sites"]])) - 4
    while len(names) > 1 and sum(max(len(name), 5) + 3 for name in names) > free_width:
        names.pop()
    table = Table("site", *names, box=box.SIMPLE_HEAD)
    for site, figures in metrics["sites"].items():
        table.add_row(site, *_cells(figures, names))
    if len(metrics["sites"]) > 1:
        table.add_row(_MEAN, *_cells(metrics["mean"], names), style="bold")
    console().print(table)
    if any(figures[name] is None for figures in metrics["sites"].values() for name in names):
        console().print("A dash: undefined, or too few patients have what the figure is about.")


def show_doses(means: Mapping[str, float | None]) -> None:
    names = ["gamma", "gamma_cbct", "dose_difference", "dose_difference_cbct"]
    table = Table("percent", *names, box=box.SIMPLE_HEAD)
    for radiation in ("photon", "proton"):
        table.add_row(radiation, *_cells(means, [f"{name}/{radiation}" for name in names]))
    console().print(table)


def show_arms(arms: Mapping[str, Any], metrics: Sequence[str], sites: Mapping[str, Any]) -> None:
    external = [name for name, site in sites.items() if site["role"] == "external"]
    for metric in metrics:
        table = Table(metric, _MEAN, *external, box=box.SIMPLE_HEAD)
        for arm, scores in arms.items():
            columns = [scores["mean"], *(scores["sites"][site] for site in external)]
            table.add_row(arm, *(_cells(column, [metric])[0] for column in columns))
        console().print(table)


def show_best_frames(best_frames: Sequence[Mapping[str, Any]], planes: Mapping[str, int]) -> None:
    by_clip: dict[str, list[str]] = {}
    for best in best_frames:
        found = by_clip.setdefault(best["file"], [])
        if best["frame"] is not None:
            found.append(f"{best['label']} {best['frame']} ({best['score']:.2f})")
    for clip, found in list(by_clip.items())[:_SHOWN_CLIPS]:
        console().print(f"Best frames of {clip}: {', '.join(found) or 'nothing found'}")
        if clip in planes:
            console().print(f"Best plane for all structures: frame {planes[clip]}")
    if len(by_clip) > _SHOWN_CLIPS:
        console().print("Those of the other clips are in best_frames.json.")


def _cells(figures: Mapping[str, float | None], names: Sequence[str]) -> list[str]:
    return ["-" if figures[name] is None else f"{figures[name]:.3f}" for name in names]
