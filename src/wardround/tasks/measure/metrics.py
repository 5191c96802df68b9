"""Compare the model's outlines with a site's own: overlap, surface distance and measurements."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from wardround.core.figures import Measure, share
from wardround.core.privacy.min_patients import SubgroupFigure
from wardround.core.task import Json, Metrics
from wardround.tasks.measure.geometry.measurements import (
    QUANTITIES,
    THIRDS,
    Mask,
    Points,
    Spacing,
    bounds,
    column,
    measure,
)
from wardround.tasks.measure.intervals import Pair, is_covered

#: The measurements that the report shows. metrics.json has the others too.
MAIN_QUANTITIES = ("length", "thickness", "circumference", "area")
_MM, _PIXELS = (1.0, 1.0), None


def unit_of(quantity: str, *, in_mm: bool) -> str:
    return ("mm" if in_mm else "px") + "\N{SUPERSCRIPT TWO}" * (quantity == "area")


def _distances(spacing: Spacing) -> dict[str, Measure]:
    titles = {column("hd95", spacing): ("HD95", "length")}
    titles[column("surface_distance", spacing)] = "surface distance", "length"
    titles |= {column(q, spacing, "error"): (f"{q} error", q) for q in MAIN_QUANTITIES}
    return {
        name: Measure(
            f"{title} in {unit_of(quantity, in_mm=bool(spacing))}",
            lower_is_better=True,
            digits=1 if quantity == "area" else 2,
            judged=name == "length_error_mm",
            optional=True,
        )
        for name, (title, quantity) in titles.items()
    }


MEASURES = {
    "dice": Measure("Dice", at_most=1, judged=True),
    **_distances(_MM),
    **_distances(_PIXELS),
    "missed": share("missed", lower_is_better=True, digits=2, among_class=True),
    "false_alarms": share("false alarms", lower_is_better=True, digits=2, optional=True),
    "coverage": share("within the 90% interval", digits=2, optional=True),
}


def dice(one: Mask, other: Mask) -> float:
    total = np.count_nonzero(one) + np.count_nonzero(other)
    return float(2 * np.count_nonzero(one & other) / total)


def surface_distances(one: Mask, other: Mask, spacing: Spacing) -> tuple[float, float]:
    """Return HD95, the larger of the two directions' 95th percentiles, and the mean distance."""
    first, second = _edge(one, spacing), _edge(other, spacing)
    both = KDTree(first).query(second)[0], KDTree(second).query(first)[0]
    return max(float(np.percentile(d, 95)) for d in both), float(np.concatenate(both).mean())


def _edge(mask: Mask, spacing: Spacing) -> Points:
    rows, columns = bounds(mask)
    part = mask[rows, columns]
    pixels = np.argwhere(part & ~ndimage.binary_erosion(part)) + np.array(
        [rows.start, columns.start]
    )
    return np.asarray(pixels[:, ::-1] * np.array(spacing or (1.0, 1.0)))


@dataclass
class Comparison:
    """Gathers the figures of one split, case by case."""

    classes: Sequence[str]
    #: The widths of the intervals, by class and quantity.
    factors: Mapping[str, Mapping[str, float]]
    pairs: list[Pair] = field(default_factory=list)
    _rows: list[Json] = field(default_factory=list)

    def add(
        self,
        case: str,
        patient: str,
        found: Mapping[int, Mask],
        true: Mapping[int, Mask],
        labelled: Sequence[bool],
        spacing: Spacing,
    ) -> None:
        row: Json = {"case": case, "patient": patient}
        by_name = defaultdict(list)
        for number in np.flatnonzero(labelled).tolist():
            label = self.classes[number]
            figures = self._figures(patient, label, found.get(number), true.get(number), spacing)
            for name, value in figures.items():
                row[f"{name}/{label}"] = value
                by_name[name].append(value)
        self._rows.append(row | {name: fmean(values) for name, values in by_name.items()})

    def rows(self) -> list[Json]:
        """Return a row for each case, all with the same keys. An undefined figure is None."""
        used = dict.fromkeys(name for row in self._rows for name in row)
        judged = (name for name in MEASURES if name in used or MEASURES[name].judged)
        keys = ["case", "patient", *judged, *sorted(used, key=lambda name: "/" in name)]
        return [dict.fromkeys(keys) | row for row in self._rows]

    def _figures(
        self, patient: str, label: str, found: Mask | None, true: Mask | None, spacing: Spacing
    ) -> dict[str, float]:
        if true is None:
            return {"false_alarms": 0} if found is None else {"false_alarms": 1, "dice": 0}
        if found is None:
            return {"missed": 1, "dice": 0}
        names = column("hd95", spacing), column("surface_distance", spacing)
        figures = {"missed": 0, "dice": dice(found, true)}
        figures |= zip(names, surface_distances(found, true, spacing), strict=True)
        ours, theirs = measure(found, spacing).values, measure(true, spacing).values
        for name in (name for name in QUANTITIES if name in ours and name in theirs):
            pair = Pair(patient, label, name, ours[name], theirs[name], bool(spacing))
            self.pairs.append(pair)
            figures[column(name, spacing, "error")] = abs(pair.found - pair.true)
            figures[column(name, spacing, "bias")] = pair.found - pair.true
            if (covered := is_covered(pair, self.factors)) is not None:
                figures[f"{name}_coverage"] = float(covered)
        if main := [figures[n] for q in MAIN_QUANTITIES if (n := f"{q}_coverage") in figures]:
            figures["coverage"] = fmean(main)
        return figures


def over_classes(metrics: Metrics, rows: Sequence[Json], min_patients: int) -> Metrics:
    """Make each overall figure the mean of those classes' figures that may leave the site.

    It then tells nothing more than they do. A mean over patients would: less the classes' figures,
    it leaves the values of a rare class, or of the few patients who lack a class.
    """
    withheld, combined = set(_revealing_thirds(rows, min_patients)), dict(metrics)
    for name in (name for name in metrics if "/" not in name):
        if names := reported_classes(metrics, name):
            known = [v for n in names if n not in withheld and (v := metrics[n]) is not None]
            patients = len({row["patient"] for row in rows if row[name] is not None})
            combined[name] = SubgroupFigure(fmean(known), patients) if known else None
    return combined | dict.fromkeys(withheld)


def reported_classes(metrics: Metrics, name: str) -> list[str]:
    return [n for n, value in metrics.items() if n.startswith(f"{name}/") and value is not None]


def _revealing_thirds(rows: Sequence[Json], min_patients: int) -> Iterator[str]:
    """Thirds average to the thickness, so their biases give that of the patients without thirds."""
    for whole in (name for name in rows[0] if name.startswith("thickness_bias")):
        thirds = [whole.replace("thickness", third, 1) for third in THIRDS]
        having = (row for row in rows if row[whole] is not None)
        without = {row["patient"] for row in having if row.get(thirds[0]) is None}
        if thirds[0] in rows[0] and 0 < len(without) < min_patients:
            yield from thirds
