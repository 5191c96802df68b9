"""Bland-Altman plots for the coordinator's report, and pictures for the site's own page."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from wardround.core.case_scores import CaseReview
from wardround.core.figures import Differences, Plot
from wardround.core.task import Metrics
from wardround.tasks.measure.geometry.measurements import column
from wardround.tasks.measure.intervals import Pair
from wardround.tasks.measure.metrics import MAIN_QUANTITIES, unit_of

_MOST_POINTS, _MOST_PLOTS = 12, 24


@dataclass(frozen=True)
class MeasureReview(CaseReview):
    pairs: Sequence[Pair]
    #: The figures that may leave the site. A plot is made only where its bias is among them.
    metrics: Metrics
    min_patients: int

    def plots(self) -> list[Plot]:
        groups = defaultdict(list)
        for pair in self.pairs:
            bias = column(pair.quantity, (1, 1) if pair.in_mm else None, "bias")
            may_leave = self.metrics.get(f"{bias}/{pair.label}") is not None
            if pair.quantity in MAIN_QUANTITIES and may_leave:
                groups[pair.label, MAIN_QUANTITIES.index(pair.quantity), pair.in_mm].append(pair)
        shown = sorted(groups)[:_MOST_PLOTS]
        return [bland_altman(groups[key], self.min_patients) for key in shown]

    def caption(self, index: int) -> str:
        return f"{super().caption(index)}. The site's outline is green, the model's magenta"


def bland_altman(pairs: Sequence[Pair], min_patients: int) -> Plot:
    """Each point is the mean of at least `min_patients` patients of similar size."""
    _, owner, counts = np.unique(
        [p.patient for p in pairs], return_inverse=True, return_counts=True
    )
    found, true = np.array([(pair.found, pair.true) for pair in pairs]).T
    # A patient counts once, but the spread is that of single measurements, not of patients' means.
    weights, differences = 1 / counts[owner], found - true
    bias = np.average(differences, weights=weights)
    deviation = np.sqrt(np.average((differences - bias) ** 2, weights=weights))
    sizes, errors = (np.bincount(owner, weights * v) for v in ((found + true) / 2, differences))
    groups = np.array_split(sizes.argsort(), min(_MOST_POINTS, len(sizes) // min_patients))
    first = pairs[0]
    unit = unit_of(first.quantity, in_mm=first.in_mm)
    return Plot(
        title=f"{first.label}: {first.quantity} in {unit}",
        x_label="Mean of the model's and the site's",
        y_label="Model minus site",
        x=[_rounded(sizes[group].mean()) for group in groups],
        y=[_rounded(errors[group].mean()) for group in groups],
        differences=Differences(
            patients=len(sizes), mean=_rounded(bias), deviation=_rounded(deviation)
        ),
    )


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")
