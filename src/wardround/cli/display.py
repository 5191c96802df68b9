"""What the terminal shows. Users' text is always printed as it is, never read as markup."""

from collections.abc import Collection, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import box
from rich.table import Table

from wardround.cli.console import console as console
from wardround.cli.terminal_progress import TerminalProgress as TerminalProgress

if TYPE_CHECKING:
    from wardround.report.results import Results
    from wardround.workflows.runs.run_folder import Run

_SHOWN_CLIPS = 10


def show_run(run: Run) -> None:
    if run.comparison == run.folder:  # it only evaluated
        show_comparison(run.folder)
        return
    results = results_of(run)
    show_results(results)
    console().print(f"These are scores on test data. The model is in {run.model}")
    if run.report.exists():
        console().print(f"The report is {run.report}")
    if run.comparison:
        show_comparison(run.comparison)
    show_cautions(results)


def results_of(run: Run) -> Results:
    # The report's modules are imported late, as they load torch.
    from wardround.report.run_record import read_results

    return read_results(run.folder)


def show_results(results: Results) -> None:
    """Print the overall answer, and then tables of the sites and of the classes."""
    from wardround.report.score_tables import answer

    first = next(iter(results.groups))
    console().print(f"\n{first.strip()}: {answer(results, first).text}", style="bold")
    rows = {_label(row, results.external): results.mean(s) for row, s in results.groups.items()}
    shown = results.shown(results.task.metrics)
    further = (name for scores in results.scores.values() for name in scores if "/" not in name)
    main, *others = dict.fromkeys([*(name for name in shown if "/" not in name), *further])
    names = [main, *(name for name in others if results.scored(results.external, name))]
    has_dashes = _show_table("site", rows, names)
    if results.classes:
        means, sites = results.mean(results.groups[first]), results.groups[first]
        names = list(results.shown(results.task.class_metrics, [f"/{c}" for c in results.classes]))
        by_class = {c: {n: means.get(f"{n}/{c}") for n in names} for c in results.classes}
        patients = [results.class_patients(sites, name).values for name in by_class]
        if len(results.external) > 1:
            console().print(f"Each {results.task.class_noun}, where a training site scores it:")
        has_dashes |= _show_table(results.task.class_noun, by_class, names, patients)
    if has_dashes:
        console().print("A dash: undefined, or too few patients have what the figure is about.")


def show_cautions(results: Results) -> None:
    """Print last of all why the model is not fit for use, if it is not."""
    from wardround.report.score_tables import cautions

    _show_not_ready(cautions(results))


def _show_not_ready(reasons: Sequence[str]) -> None:
    for text in reasons:
        console().print(f"Not ready for use. {text}", style="bold yellow")


def _label(row: str, sites: Collection[str]) -> str:
    return row if row in sites else row.lower()


def _show_table(
    heading: str,
    rows: Mapping[str, Mapping[str, float | None]],
    names: Sequence[str],
    patients: Sequence[Mapping[str, Any]] = (),
) -> bool:
    """Print the columns that fit, each with its baselines. Return whether a cell is empty."""
    counts = [f"{n['at least']}+" if "at least" in n else str(n[""] or "-") for n in patients]
    room = console().width - max(map(len, [heading, *rows])) - 4 - len("patients   ") * bool(counts)
    shown: list[str] = []
    for _, group in groupby(names, lambda name: name.partition("_")[0]):
        family = list(group)
        if (room := room - sum(max(len(name), 7) + 3 for name in family)) < 0 and shown:
            break
        shown += family
    table = Table(heading, *["patients"] * bool(counts), *shown, box=box.SIMPLE_HEAD)
    for place, (row, figures) in enumerate(rows.items()):
        cells = [*counts[place : place + 1], *_cells(figures, shown)]
        table.add_row(row.strip(), *cells, style="bold" if row.startswith(" ") else "")
    console().print(table)
    return any(figures.get(name) is None for figures in rows.values() for name in shown)


def show_doses(means: Mapping[str, float | None]) -> None:
    names = ["gamma", "gamma_cbct", "dose_difference", "dose_difference_cbct"]
    table = Table("percent", *names, box=box.SIMPLE_HEAD)
    for radiation in ("photon", "proton"):
        table.add_row(radiation, *_cells(means, [f"{name}/{radiation}" for name in names]))
    console().print(table)


def show_comparison(folder: Path) -> None:
    """Print the overall answer, a table of the arms for each metric, and each site's answer."""
    from wardround.report.compared import Compared
    from wardround.report.comparison_page import read_details
    from wardround.report.run_record import read_results

    compared = Compared(read_details(folder))
    (overall, *answers), (first, *others) = compared.answers(), compared.groups
    console().print()
    for sentence in overall.text.splitlines():
        console().print(f"{overall.site}: {sentence}", style="bold")
    rows = [first, *(row for row in others if compared.external[row])]
    for metric in compared.measures:
        headings = (_label(row, compared.external).strip() for row in rows)
        table = Table(metric, *headings, box=box.SIMPLE_HEAD)
        for arm in compared.results[metric]["figures"]:
            figures = (compared.figure(metric, "figures", arm, row) or {} for row in rows)
            table.add_row(arm, *(_cells(figure, ["value"])[0] for figure in figures))
        console().print(table)
    for answer in answers:
        for sentence in answer.text.splitlines():
            console().print(f"{answer.site}: {sentence}")
    console().print(f"\nThe report is {folder / 'report.html'}")
    if run := compared.details["run"]:
        show_cautions(read_results(folder / run))
    _show_not_ready(compared.details.get("cautions", ()))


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
    return ["-" if figures.get(name) is None else f"{figures[name]:.3f}" for name in names]
