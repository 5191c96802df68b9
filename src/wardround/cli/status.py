"""The `status` command."""

from pathlib import Path
from typing import Annotated

import typer
from rich import box
from rich.table import Column, Table

import wardround
from wardround.cli.console import console


def status(
    run: Annotated[Path, typer.Argument(help="The coordinator's folder, or a site's.")],
) -> None:
    """Show how far a running or stopped study is."""
    from wardround.report.status import wording

    found, terminal = wardround.status(run), console()
    terminal.print(wording.headline(found), style="bold")
    terminal.print(wording.explanation(found))
    headings, rows = wording.table(found)
    if rows and len(headings) > 1:
        table = Table(*(Column(name, overflow="fold") for name in headings), box=box.SIMPLE_HEAD)
        for row in rows:
            table.add_row(*row)
        terminal.print(table)
    for warning in wording.warnings(found):
        terminal.print(warning, style="yellow")
    if (found.folder / "report.html").exists():
        terminal.print(f"The report is {found.folder / 'report.html'}")
