"""The building blocks of the HTML reports. Jinja escapes all text."""

import base64
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

from jinja2 import Environment, PackageLoader, StrictUndefined

from wardround.core.figures import Measure
from wardround.core.files import write_bytes
from wardround.core.task import Json, Tile
from wardround.imaging.drawing import with_boxes

MEAN = "Mean of training sites"
NO_SCORE = "No score: it is undefined on these test patients, or they are too few to report on."
Tone = Literal["good", "bad", "plain"]
_LONGER_SIDE, _WIDE_SIDE = 520, 1400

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


@dataclass(frozen=True)
class Cell:
    text: str
    below: str = ""
    tone: Tone = "plain"
    #: The strength of the background colour, from 0 to 1.
    shade: float | None = None
    outlined: bool = False


@dataclass(frozen=True)
class PageRow:
    name: str
    cells: Sequence[Cell]
    marks: Sequence[str] = ()

    @property
    def is_mean(self) -> bool:
        return self.name == MEAN


@dataclass(frozen=True)
class PageTable:
    columns: Sequence[str]
    rows: Sequence[PageRow]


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


def render_page(template: str, **content: Any) -> str:
    return _templates.get_template(template).render(version=version("wardround"), **content)


def write_page(path: Path, template: str, *, private: bool = False, **content: Any) -> None:
    page = render_page(template, **content)
    # A file name on the page may not be valid Unicode.
    write_bytes(path, page.encode(errors="replace"), private=private)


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


def number(value: float | None, measure: Measure, sign: str = "") -> str:
    if value is None:
        return "\N{EN DASH}"
    # Adding 0 turns -0.0 into 0.0.
    text = f"{round(value, measure.digits) + 0.0:{sign}.{measure.digits}f}"
    return text.replace("-", "\N{MINUS SIGN}")


def ends(value: float, half_width: float, measure: Measure) -> tuple[float, float]:
    return max(0, value - half_width), min(measure.at_most, value + half_width)


def interval(value: float | None, half_width: float | None, measure: Measure) -> str:
    if value is None or half_width is None:
        return ""
    low, high = (number(end, measure) for end in ends(value, half_width, measure))
    # A perfect score is the same in every draw. An interval of zero width would be misleading.
    return "" if low == high else f"{low} to {high}"


def capitalised(text: str) -> str:
    """Capitalise the first letter, except in a name such as mAP50."""
    return text if text[1:2].isupper() else text[:1].upper() + text[1:]


def site_marks(
    values: Mapping[str, float | None], external: Mapping[str, bool], measure: Measure
) -> dict[str, list[str]]:
    scored = {site: value for site, value in values.items() if value is not None}
    pick = max if measure.lower_is_better else min
    worst = pick(scored.values()) if len(set(scored.values())) > 1 else None
    return {
        site: ["external"] * is_external + ["worst"] * (site in scored and scored[site] == worst)
        for site, is_external in external.items()
    }
