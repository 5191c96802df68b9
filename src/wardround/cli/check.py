"""The `check` command, and how the terminal shows what it found."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from rich import box
from rich.table import Column, Table

import wardround
from wardround.cli.arguments import Settings, Study
from wardround.cli.display import console
from wardround.cli.terminal_progress import TerminalProgress

if TYPE_CHECKING:
    from wardround.workflows.data_checks.site_check import SiteCheck

_SHOWN_VALUES = 4


def check(
    study: Study,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the sheets.")] = Path(
        "wardround-check"
    ),
    site: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Check only this site. Repeatable.")
    ] = None,
    kit: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Check only this kit's site.")
    ] = None,
    data: Annotated[
        Path | None, typer.Option(metavar="DIR", help="That site's data folder, as for join.")
    ] = None,
    settings: Settings = None,
) -> None:
    """Say what is wrong with the data, and write a sheet for the data protection officer."""
    from wardround.report.sheet.page import table_of
    from wardround.workflows.check import AT_A_HOSPITAL

    checked = wardround.check(
        study,
        out,
        sites=site,
        kit=kit,
        data=data,
        overrides=settings or (),
        progress=TerminalProgress(),
    )
    for found in checked.sites.values():
        _show(found)
    if checked.plan:
        console().print(checked.plan)
    for name, line in checked.consents.items():
        console().print(
            f"Masking cannot hide all that {name} trains. Across hospitals, it takes part only "
            f"with this line under {table_of(name)} in its own study file:\n  {line}",
            style="yellow",
        )
    console().print(f"For the data protection officer: {checked.sheet}")
    if not (count := len(checked.problems)):
        console().print("No problems found. Look at the contact sheets before you train.")
        return
    heading = f"{count} problem{'s' * (count > 1)}:"
    console(stderr=True).print("\n  ".join([heading, *checked.problems]), style="red")
    if not data and not all(found.cases for found in checked.sites.values()):
        console(stderr=True).print(AT_A_HOSPITAL)
    raise typer.Exit(2)


def _show(site: SiteCheck) -> None:
    terminal = console()
    terminal.print(site.name + ("" if site.trains else " (external)"), style="bold")
    if not site.cases:
        terminal.print("  It could not be read: see the problems below.\n")
        return
    columns = (Column(split, justify="right") for split in site.cases)
    table = Table("", *columns, box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 2))
    rows = {"patients": site.patients, "cases": site.cases}
    rows |= {f"  with {label}": dict(counts) for label, counts in site.labels.items()}
    for heading, counts in rows.items():
        table.add_row(heading, *(str(counts.get(split, 0)) for split in site.cases))
    terminal.print(table)
    for heading, values in site.facts.items():
        if values:
            terminal.print(f"  {heading}: {_commonest(values)}")
    for note in site.notes:
        terminal.print(f"  {note}", style="yellow")
    if site.contact_sheet:
        terminal.print(f"  Contact sheet: {site.contact_sheet}")
    terminal.print()


def _commonest(counts: Mapping[str, int]) -> str:
    values = sorted(counts, key=lambda value: -counts[value])
    text = ", ".join(f"{value} ({counts[value]})" for value in values[:_SHOWN_VALUES])
    return text + (f" and {len(values) - _SHOWN_VALUES} more" if values[_SHOWN_VALUES:] else "")
