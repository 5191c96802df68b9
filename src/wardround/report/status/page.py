"""The report.html of an unfinished run. Its curves are plain SVG: matplotlib would slow the run."""

import math
from collections.abc import Callable, Sequence
from itertools import cycle
from pathlib import Path

from wardround.core.files import read_start
from wardround.core.task import Json
from wardround.report.charts import SITE_COLOURS
from wardround.report.pages import render_page
from wardround.report.status import wording
from wardround.report.status.reading import Status

_MARK = b'<meta name="wardround" content="status">'
_MOST_POINTS = 200
# The plot's edges in the SVG's units, as in the template.
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 468, 12, 212


def holds_report(file: Path) -> bool:
    """False if it is missing, a status page, or one that a power cut has left empty."""
    start = read_start(file, 4096)
    return bool(start) and _MARK not in start


def status_page(status: Status) -> str:
    colours = dict(zip(status.sites, cycle(SITE_COLOURS)))
    charts = [
        _chart(status, f"Validation {status.metric}", lambda entry: _main_score(status, entry)),
        _chart(status, "Training loss", lambda entry: entry.get("loss")),
    ]
    headings, rows = wording.table(status)
    return render_page(
        "status.html",
        status=status,
        headline=wording.headline(status),
        explanation=wording.explanation(status),
        warnings=list(wording.warnings(status)),
        headings=headings,
        rows=rows,
        colours=colours,
        charts=[chart for chart in charts if chart],
    )


def _main_score(status: Status, entry: Json) -> float | None:
    score: float | None = entry.get("validation", {}).get(status.metric)
    return score


def _chart(status: Status, title: str, value_of: Callable[[Json], float | None]) -> Json | None:
    curves: dict[str, list[tuple[int, float]]] = {}
    for line in status.history:
        for site, entry in line["sites"].items():
            if (value := value_of(entry)) is not None and math.isfinite(value):
                curves.setdefault(site, []).append((line["round"], value))
    if not curves:
        return None
    values = [value for curve in curves.values() for _, value in curve]
    rounds = _ticks(0, max(5, status.rounds or 0, status.round))
    levels = _ticks(min(values), max(values))

    def x(number: float) -> float:
        return round(_LEFT + (_RIGHT - _LEFT) * number / rounds[-1], 1)

    def y(value: float) -> float:
        return round(_BOTTOM + (_TOP - _BOTTOM) * (value - levels[0]) / (levels[-1] - levels[0]), 1)

    return {
        "title": title,
        "x_ticks": [(x(number), f"{number:g}") for number in rounds],
        "y_ticks": [(y(level), f"{level:.4g}") for level in levels],
        "curves": {
            site: [(x(number), y(value)) for number, value in _thinned(curve)]
            for site, curve in curves.items()
        },
    }


def _thinned[PointT](curve: Sequence[PointT]) -> Sequence[PointT]:
    """Keep evenly spaced points, and always the latest."""
    return curve[:: -math.ceil(len(curve) / _MOST_POINTS)][::-1]


def _ticks(low: float, high: float) -> list[float]:
    """Return a few round numbers that enclose the range."""
    least_step = max(high - low, abs(high) / 100, 1e-6) / 5
    unit = 10.0 ** math.floor(math.log10(least_step))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= least_step)
    first = math.floor(low / step)
    return [n * step for n in range(first, max(first + 1, math.ceil(high / step)) + 1)]
