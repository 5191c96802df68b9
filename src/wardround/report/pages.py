"""The building blocks of the HTML reports. Jinja escapes all text."""

import base64
import io
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote

from jinja2 import Environment, PackageLoader, StrictUndefined

from wardround.core.files import make_folder, write_bytes
from wardround.core.task import Json, Tile
from wardround.imaging.drawing import with_boxes
from wardround.report.tables import MEAN, MEAN_OF_ALL, PageTable, Tone, file_names, write_csv

TABLES = "tables"
NO_SCORE = "No score: it is undefined on these test patients, or they are too few to report on."
_LONGER_SIDE, _WIDE_SIDE = 520, 1400

#: The status page is written on another thread, and must never replace the finished report.
WRITING_A_PAGE = threading.Lock()

_templates = Environment(
    loader=PackageLoader("wardround.report"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)


@dataclass(frozen=True)
class Answer:
    site: str
    external: bool
    text: str
    tone: Tone = "plain"

    @property
    def is_overall(self) -> bool:
        return self.site in (MEAN, MEAN_OF_ALL)


@dataclass(frozen=True)
class PageSection:
    title: str
    text: str = ""
    tables: Sequence[PageTable] = ()
    #: Each chart is SVG markup.
    charts: Sequence[str] = ()
    #: Show the section even if it has no table or chart.
    stands_alone: bool = False
    #: Each as `embedded` returns it. Only a page that stays at its site may have any.
    pictures: Sequence[Json] = ()


@dataclass(frozen=True)
class Article:
    title: str
    subtitle: str
    answers: Sequence[Answer]
    sections: Sequence[PageSection]
    #: The folder for its tables as CSV, relative to the page. With None, none is written.
    tables_in: str | None = None


def render_page(template: str, links: Mapping[int, str] | None = None, **content: Any) -> str:
    """`links` holds the address of each table's CSV file, by the table's identity."""
    content |= {"version": version("wardround"), "link_to": lambda t: (links or {}).get(id(t))}
    return _templates.get_template(template).render(**content)


def write_page(path: Path, template: str, *, private: bool = False, **content: Any) -> None:
    """Write a page, and the tables of its `articles` as CSV files that it links to."""
    links: dict[int, str] = {}
    for article in content.get("articles", ()):
        links |= _write_tables(path.parent, article, private=private)
    page = render_page(template, links=links, **content)
    # A file name on the page may not be valid Unicode.
    with WRITING_A_PAGE:
        write_bytes(path, page.encode(errors="replace"), private=private)


def _write_tables(folder: Path, article: Article, *, private: bool) -> dict[int, str]:
    if article.tables_in is None:
        return {}
    tables = [(t, t.name or section.title) for section in article.sections for t in section.tables]
    links = {}
    for (table, _), name in zip(tables, file_names(title for _, title in tables), strict=True):
        file = make_folder(folder / article.tables_in, private=private) / name
        write_csv(file, table, private=private)
        links[id(table)] = quote(f"{article.tables_in}/{name}")
    return links


def embedded(tile: Tile, labels: Sequence[str] = ()) -> Json:
    """Return a picture as the template picture.html takes it."""
    wide = tile.picture.width > 1.8 * tile.picture.height
    scale = (_WIDE_SIDE if wide else _LONGER_SIDE) / max(tile.picture.size)
    width, height = (max(1, round(side * scale)) for side in tile.picture.size)
    content = io.BytesIO()
    picture = with_boxes(tile.picture.resize((width, height)), tile.boxes, labels, 1)
    picture.save(content, "JPEG", quality=92, subsampling=0)
    return {
        "jpeg": base64.b64encode(content.getvalue()).decode(),
        "caption": tile.caption,
        "wide": wide,
    }


def capitalised(text: str) -> str:
    """Capitalise the first letter, except in a name such as mAP50."""
    return text if text[1:2].isupper() else text[:1].upper() + text[1:]
