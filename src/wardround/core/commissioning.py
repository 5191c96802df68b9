"""The content of a commissioning report. A task words it, and `report` lays it out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from PIL import Image


class Entry(NamedTuple):
    """A table's cell, or a verdict."""

    text: str
    #: Smaller text under it, such as a baseline's value.
    below: str = ""
    #: None if it is not held against a tolerance.
    passed: bool | None = None
    #: The numbers in it, for a spreadsheet, by the ending of each column's heading.
    values: Mapping[str, float | None] | None = None


class Grid(NamedTuple):
    """A table. The first column holds the rows' names."""

    columns: Sequence[str]
    rows: Mapping[str, Sequence[Entry]]


@dataclass(frozen=True)
class Curves:
    """A chart with a colour for each subject, and a style of line for each of its versions."""

    title: str
    x_label: str
    y_label: str
    x: Sequence[float]
    #: By subject, and then by version.
    y: Mapping[str, Mapping[str, Sequence[float]]]


@dataclass(frozen=True)
class Chapter:
    title: str
    paragraphs: Sequence[str] = ()
    tables: Sequence[Grid] = ()
    charts: Sequence[Curves] = ()
    #: Each picture by its caption.
    pictures: Mapping[str, Image.Image] = field(default_factory=dict)


@dataclass(frozen=True)
class Commissioning:
    """It names single patients' cases, and never leaves the site."""

    #: The report's findings, each under a short heading.
    verdicts: Mapping[str, Entry]
    chapters: Sequence[Chapter]
    #: The report's figures as rows for a spreadsheet.
    figures: Sequence[Mapping[str, Any]]
