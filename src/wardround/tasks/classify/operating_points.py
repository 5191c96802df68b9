"""One threshold for each label, for those who need a yes or a no and cannot use "unsure".

It is where sensitivity equals specificity, found from the same counts as the conformal limits.
Youden's index, their sum, has a flat top, so with few patients its best point jumps about.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch

from wardround.core.task import Json
from wardround.tasks.classify.conformal import (
    ALL_LABELS,
    GRID,
    MODES,
    Counts,
    Rule,
    Scale,
    pooled_counts,
)

_KEY = "operating_points"
# The patients needed with a finding, and without. With fewer, the best threshold is mostly chance.
_FOR_OWN_POINT, _FOR_SHARED_POINT = 30, 10
_FIGURES = ("sensitivity", "specificity", "patients_with", "patients_without")
COLUMNS = ("label", "report_used", "threshold", *_FIGURES, "measured_on")


def choose_points(evidence: Sequence[Json]) -> Json:
    """Choose each mode's shared point, and measure or move it for the labels that have counts."""
    counts, chosen = pooled_counts(evidence), {}
    for mode in MODES:
        pairs = {
            label: (present, counts[mode, "absent", label])
            for (of, truth, label), present in counts.items()
            if (of, truth) == (mode, "present") and (mode, "absent", label) in counts
        }
        if ALL_LABELS in pairs:
            shared = _best_index(*pairs[ALL_LABELS], _FOR_SHARED_POINT, len(GRID) // 2)
            chosen[mode] = {
                label: _point(*pair, _best_index(*pair, _FOR_OWN_POINT, shared))
                for label, pair in pairs.items()
            }
    return {_KEY: chosen}


def _curve(present: Counts, absent: Counts) -> tuple[np.ndarray, np.ndarray]:
    """Return the sensitivity and the specificity at each margin of the grid."""
    # An absent finding's margin has the other sign, and the grid is symmetric about 0.
    return 1 - present.wrong / present.patients, 1 - absent.wrong[::-1] / absent.patients


def _best_index(present: Counts, absent: Counts, needed: int, otherwise: int) -> int:
    if min(present.patients, absent.patients) < needed:
        return otherwise
    worse = np.minimum(*_curve(present, absent))
    best = np.flatnonzero(np.isclose(worse, worse.max()))
    return int(best[len(best) // 2])  # the middle one is furthest from either kind of error


def _point(present: Counts, absent: Counts, index: int) -> Json:
    rates = (round(float(curve[index]), 3) for curve in _curve(present, absent))
    figures = zip(_FIGURES, (*rates, present.patients, absent.patients), strict=True)
    return {"margin": float(GRID[index]), **dict(figures)}


class OperatingPoints:
    def __init__(self, calibration: Json, labels: Sequence[str]) -> None:
        self._points: Json = calibration.get(_KEY, {})
        self._labels = labels

    def added_to(self, rule: Rule, scale: Scale) -> Rule:
        """Put the chosen points in the rule. An answer that goes against one becomes unsure."""
        thresholds = rule.positive_above.clone()
        for row, mode in enumerate(MODES):
            if mode in self._points:
                margins = [self._of(mode, label)["margin"] for label in self._labels]
                thresholds[row] = scale.logits(torch.tensor(margins))[row]
        lower, upper = rule.absent_below.minimum(thresholds), rule.present_above.maximum(thresholds)
        return Rule(lower, upper, thresholds)

    def rows(self, rule: Rule, *, reads_reports: bool) -> Iterator[Json]:
        """Yield each point as a probability, with what it gave on the validation patients."""
        for row, mode in enumerate(list(MODES)[: 1 + reads_reports]):
            points, thresholds = self._points.get(mode, {}), rule.positive_above[row].sigmoid()
            for label, threshold in zip(self._labels, thresholds.tolist(), strict=True):
                point = self._of(mode, label) if points else {}
                basis = "this label" if label in points else "all labels together"
                figures = map(point.get, _FIGURES)
                cells = label, bool(row), round(threshold, 6), *figures, basis if points else None
                yield dict(zip(COLUMNS, cells, strict=True))

    def describe(self, mode: str) -> str:
        if not (points := self._points.get(mode)):
            return (
                f"{MODES[mode]}, no validation patients chose the operating points. A label is "
                "positive if it is likelier than in the training sites' mean image."
            )
        shared = points[ALL_LABELS]
        return (
            f"{MODES[mode]}, the operating points gave a sensitivity of "
            f"{shared['sensitivity']:.2f} and a specificity of {shared['specificity']:.2f} over "
            "all labels, on the validation patients who chose them."
        )

    def _of(self, mode: str, label: str) -> Json:
        point: Json = self._points[mode].get(label, self._points[mode][ALL_LABELS])
        return point
