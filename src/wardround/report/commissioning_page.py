"""Write a site's commissioning.html, and its figures as a table. Both stay at the site."""

from datetime import datetime
from pathlib import Path

from wardround.core.commissioning import Chapter, Commissioning, Entry
from wardround.core.task import Tile
from wardround.imaging.tables import write_table
from wardround.report.charts import versions_of
from wardround.report.pages import Answer, Article, PageSection, embedded, write_page
from wardround.report.tables import Cell, PageRow, PageTable, Tone

COMMISSIONING_WRITES = "commissioning.html", "commissioning.csv", "commissioning-tables"
_PAGE, _TABLE, _TABLES = COMMISSIONING_WRITES
_TONES: dict[bool | None, Tone] = {True: "good", False: "bad", None: "plain"}


def write_commissioning(folder: Path, site: str, content: Commissioning) -> None:
    if content.figures:
        write_table(folder / _TABLE, [*content.figures[0]], content.figures)
    article = Article(
        f"Commissioning report of {site}",
        f"Made on {datetime.now().astimezone():%Y-%m-%d at %H:%M %Z}.",
        [Answer(name, False, e.text, _TONES[e.passed]) for name, e in content.verdicts.items()],
        [_section(chapter) for chapter in content.chapters],
        _TABLES,
    )
    notice = f"This page shows patients' images and file names. It stays at {site}."
    write_page(
        folder / _PAGE, "commissioning.html", private=True, articles=[article], notice=notice
    )


def _section(chapter: Chapter) -> PageSection:
    return PageSection(
        chapter.title,
        "\n".join(chapter.paragraphs),
        [
            PageTable(columns, [PageRow(name, [*map(_cell, row)]) for name, row in rows.items()])
            for columns, rows in chapter.tables
        ],
        [versions_of(curves) for curves in chapter.charts],
        stands_alone=True,
        pictures=[embedded(Tile(picture, text)) for text, picture in chapter.pictures.items()],
    )


def _cell(entry: Entry) -> Cell:
    # A word as well as a colour, since the report may be printed in black.
    mark = " fails" if entry.passed is False else ""
    verdict = {} if entry.passed is None else {"verdict": "passes" if entry.passed else "fails"}
    values = {"": entry.text, **(entry.values or {}), **verdict}
    return Cell(entry.text + mark, entry.below, _TONES[entry.passed], values=values)
