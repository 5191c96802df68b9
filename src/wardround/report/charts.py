"""Charts as inline SVG, for the HTML reports."""

import io
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np

from wardround.core.commissioning import Curves
from wardround.core.figures import Plot, limits_of_agreement

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Paul Tol's muted and vibrant colours, which colour-blind readers can tell apart.
SITE_COLOURS = (
    *("#0077BB", "#EE7733", "#009988", "#CC3311", "#AA4499"),
    *("#33BBEE", "#999933", "#332288", "#EE3377", "#117733"),
)
_ARM_STYLES = {
    "local": ("#EE7733", "v"),
    "federated": ("#0077BB", "o"),
    "personalised": ("#009988", "D"),
    "pooled": ("#555555", "s"),
}
_MAX_NAMED_SITES = 12
_LETTERS_ALONG_AN_AXIS = 50
_MAX_NAME = 24
_STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "wardround",
    "text.parse_math": False,  # a site's name may hold dollar signs
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#e8e8e8",
    "legend.frameon": False,
}

Curve = tuple[Sequence[float], Sequence[float | None]]
#: A value and, if it has one, its interval.
Point = tuple[float, tuple[float, float] | None]


class _Chart:
    axes: Axes
    svg: str


@contextmanager
def _chart(title: str, x_label: str, y_label: str, height: float = 3.0) -> Iterator[_Chart]:
    # Imported late: it takes half a second, and prediction draws no chart.
    import matplotlib.style
    from matplotlib.figure import Figure

    # The browser draws the text, so it does not matter which letters matplotlib's font lacks.
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings(action="ignore"):
        figure, chart = Figure((5.2, height)), _Chart()
        chart.axes = figure.add_subplot(title=title, xlabel=x_label, ylabel=y_label)
        yield chart
        text = io.StringIO()
        figure.savefig(text, format="svg", bbox_inches="tight")
    svg = text.getvalue()
    chart.svg = re.sub(
        r'<metadata>.*?</metadata>| xmlns(:\w+)?="[^"]*"', "", svg[svg.index("<svg") :], flags=re.S
    )


def _short(name: str) -> str:
    return name if len(name) <= _MAX_NAME else f"{name[:15]}\N{HORIZONTAL ELLIPSIS}{name[-8:]}"


def _legend(axes: Axes, handles: Mapping[str, Any]) -> None:
    if handles:
        names = [_short(name) for name in handles]
        axes.legend([*handles.values()], names, loc="upper left", bbox_to_anchor=(1, 1))


@dataclass(frozen=True)
class SiteCharts:
    """Draws charts in which each site always has the same colour."""

    external: Mapping[str, bool]

    def by_round(self, title: str, y_label: str, lines: Mapping[str, Curve], kept: int = 0) -> str:
        with _chart(title, "Round", y_label) as chart:
            handles = self._lines(chart.axes, lines)
            if kept:
                handles["kept round"] = chart.axes.axvline(kept, color="#888", ls=":", lw=1)
            else:
                chart.axes.set_ylim(bottom=min(0, chart.axes.get_ylim()[0]))
            chart.axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)  # type: ignore[call-arg]
            _legend(chart.axes, handles)
        return chart.svg

    def of_task(self, plots: Mapping[str, Plot]) -> str:
        first = next(iter(plots.values()))
        with _chart(first.title, first.x_label, first.y_label) as chart:
            if first.differences:
                handles = self._agreement(chart.axes, plots)
            elif any(isinstance(x, str) for x in first.x):
                handles = self._bars(chart.axes, plots)
            else:
                lines = {site: ([*map(float, p.x)], p.y) for site, p in plots.items()}
                handles = self._lines(chart.axes, lines)
                chart.axes.update_datalim([(0, 0), (1, 1)])
            if first.diagonal:
                chart.axes.axline((0, 0), slope=1, color="#888", ls=":", lw=1)
            _legend(chart.axes, handles)
        return chart.svg

    def _colours(self) -> dict[str, str]:
        many = len(self.external) > _MAX_NAMED_SITES
        trainers = cycle(SITE_COLOURS[:1] if many else SITE_COLOURS)
        others = cycle(("#111111", "#777777", "#884422"))
        return {site: next(others if flag else trainers) for site, flag in self.external.items()}

    def _label(self, site: str) -> str:
        many = len(self.external) > _MAX_NAMED_SITES
        return "training sites" if many and not self.external[site] else site

    def _lines(self, axes: Axes, lines: Mapping[str, Curve]) -> dict[str, Any]:
        colours, handles = self._colours(), {}
        for site, (x, y) in lines.items():
            (handles[self._label(site)],) = axes.plot(
                x,
                np.array(y, float),
                color=colours[site],
                linewidth=2 if self.external[site] else 1.3,
                marker="o" if len(x) <= 15 else None,
                markersize=3.5,
            )
        return handles

    def _agreement(self, axes: Axes, plots: Mapping[str, Plot]) -> dict[str, Any]:
        colours, handles = self._colours(), {}
        for site, plot in plots.items():
            marker = "D" if self.external[site] else "o"
            (handles[self._label(site)],) = axes.plot(
                plot.x, np.array(plot.y, float), marker, color=colours[site], markersize=4
            )
        low, bias, high = limits_of_agreement(
            [p.differences for p in plots.values() if p.differences]
        )
        handles[f"bias {bias:+.2f}"] = axes.axhline(bias, color="#333", lw=1)
        for name, limit in (("upper", high), ("lower", low)):
            handles[f"{name} limit {limit:+.2f}"] = axes.axhline(limit, color="#333", ls="--", lw=1)
        axes.margins(y=0.15)
        return handles

    def _bars(self, axes: Axes, plots: Mapping[str, Plot]) -> dict[str, Any]:
        colours, width, handles = self._colours(), 0.8 / len(plots), {}
        names = list(dict.fromkeys(str(name) for plot in plots.values() for name in plot.x))
        for number, (site, plot) in enumerate(plots.items()):
            places = [names.index(str(name)) - 0.4 + width * (number + 0.5) for name in plot.x]
            heights = np.array(plot.y, float)
            handles[self._label(site)] = axes.bar(places, heights, width * 0.9, color=colours[site])
        axes.set_xticks(range(len(names)), names)
        if len(names) * max(map(len, names)) > _LETTERS_ALONG_AN_AXIS:
            axes.tick_params("x", labelrotation=40, labelrotation_mode="xtick")
        axes.grid(False, axis="x")
        return handles


def versions_of(curves: Curves) -> str:
    with _chart(curves.title, curves.x_label, curves.y_label) as chart:
        subjects: dict[str, Any] = {}
        styles: dict[str, Any] = {}
        for (subject, versions), colour in zip(curves.y.items(), cycle(SITE_COLOURS)):
            for (version, y), style in zip(versions.items(), cycle(("-", "--", ":"))):
                (line,) = chart.axes.plot(curves.x, y, style, color=colour, lw=1.1)
                subjects.setdefault(subject, line)
                (styles[version],) = chart.axes.plot([], style, color="#333", lw=1.1)
        _legend(chart.axes, subjects | styles)
    return chart.svg


def forest(
    title: str,
    x_label: str,
    rows: Sequence[str],
    arms: Mapping[str, Mapping[str, Point]],
    *,
    zero: bool = False,
) -> str:
    """Draw a forest plot: a row for each site, with a point and its interval for each arm."""
    with _chart(title, x_label, "", 1 + 0.42 * len(rows)) as chart:
        axes, handles = chart.axes, {}
        for number, (arm, points) in enumerate(arms.items()):
            colour, marker = _ARM_STYLES.get(arm, (SITE_COLOURS[number], "o"))
            offset = 0.18 * (number - (len(arms) - 1) / 2)
            places = {row: rows.index(row) + offset for row in points}
            values = [value for value, _ in points.values()]
            (handles[arm],) = axes.plot(values, [*places.values()], marker, color=colour, ms=4.5)
            for row, (_, ends) in points.items():
                if ends:
                    axes.plot(ends, [places[row]] * 2, color=colour, lw=1.2)
        for band in range(0, len(rows), 2):
            axes.axhspan(band - 0.5, band + 0.5, color="#f4f5f7", lw=0, zorder=0)
        if zero:
            axes.axvline(0, color="#333", lw=1)
        axes.set_yticks(range(len(rows)), [_short(row) for row in rows])
        axes.set_ylim(len(rows) - 0.5, -0.5)
        axes.grid(False, axis="y")
        axes.tick_params("y", length=0)
        _legend(axes, handles)
    return chart.svg
