"""A report's tables. Each cell holds its numbers, from which both the page and the CSV are made."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from wardround.core.figures import Measure
from wardround.imaging.tables import write_table

MEAN, MEAN_OF_ALL = "Mean of training sites", "Mean of all sites"
DASH = "\N{EN DASH}"
Tone = Literal["good", "bad", "plain"]
Ends = tuple[float, float]
_LONGEST_FILE_NAME = 60


@dataclass(frozen=True)
class Cell:
    text: str
    below: str = ""
    tone: Tone = "plain"
    #: The strength of the background colour, from 0 to 1.
    shade: float | None = None
    outlined: bool = False
    #: What the CSV has in place of the text, by the ending of each column's heading.
    values: Mapping[str, float | str | None] = field(default_factory=dict)
    #: A remark in small print, under the rest.
    note: str = ""


@dataclass(frozen=True)
class PageRow:
    name: str
    cells: Sequence[Cell]
    marks: Sequence[str] = ()

    @property
    def is_mean(self) -> bool:
        return self.name in (MEAN, MEAN_OF_ALL)


@dataclass(frozen=True)
class PageTable:
    columns: Sequence[str]
    rows: Sequence[PageRow]
    #: The CSV file is named after this, or else after the table's section.
    name: str = ""
    #: How many columns, from the left, hold names and not figures.
    names: int = 1


def number(value: float | None, measure: Measure, sign: str = "") -> str:
    if value is None:
        return DASH
    # Adding 0 turns -0.0 into 0.0.
    text = f"{round(value, measure.digits) + 0.0:{sign}.{measure.digits}f}"
    return text.replace("-", "\N{MINUS SIGN}")


def figure_cell(
    value: float | None, measure: Measure, ends: Ends | None = None, sign: str = ""
) -> Cell:
    """Return the cell of a figure, with its 95% interval in small print."""
    low, high = (number(end, measure, sign) for end in ends or (None, None))
    # A perfect score is the same in every draw. An interval of zero width would be misleading.
    bounds = ends if ends and low != high else (None, None)
    values = {"": value, "95% low": bounds[0], "95% high": bounds[1]}
    return Cell(number(value, measure, sign), f"{low} to {high}" * (low != high), values=values)


def count_cell(count: int | None, *, exact: bool = True) -> Cell:
    if count is None:
        return Cell(DASH, values={"": None})
    if exact:
        return Cell(f"{count:,}", values={"": count})
    return Cell(f"\N{GREATER-THAN OR EQUAL TO} {count:,}", values={"at least": count})


def write_csv(path: Path, table: PageTable, *, private: bool) -> None:
    """Write the table with a column for each of its cells' values, and one for the rows' marks."""
    rows = [
        [{"": row.name}, *(cell.values or {"": cell.text} for cell in row.cells)]
        for row in table.rows
    ]
    columns: list[tuple[str, list[object]]] = []
    for place, heading in enumerate(table.columns):
        for ending in dict.fromkeys(["", *(ending for row in rows for ending in row[place])]):
            values = [_rounded(row[place].get(ending)) for row in rows]
            columns.append((f"{heading}, {ending}" if ending else heading, values))
    if any(row.marks for row in table.rows):
        columns.append(("Marks", [", ".join(row.marks) for row in table.rows]))
    headings = _numbered(heading for heading, _ in columns)
    lines = zip(*(values for _, values in columns), strict=True)
    by_heading = (dict(zip(headings, line, strict=True)) for line in lines)
    write_table(path, headings, by_heading, private=private)


def file_names(titles: Iterable[str]) -> list[str]:
    """Return a different, plain file name for each title."""
    stems = ("-".join(re.findall(r"[a-z\d_]+", title.lower(), re.ASCII)) for title in titles)
    return [f"{name}.csv" for name in _numbered(stem[:_LONGEST_FILE_NAME] for stem in stems)]


def _numbered(names: Iterable[str]) -> list[str]:
    """Add a number to each name that has come before."""
    taken: dict[str, None] = {}
    for name in names:
        candidates = (f"{name}-{n}" if n > 1 else name for n in range(1, len(taken) + 2))
        taken[next(one for one in candidates if one not in taken)] = None
    return list(taken)


def _rounded(value: object) -> object:
    return float(f"{value:.6g}") if isinstance(value, float) else value
