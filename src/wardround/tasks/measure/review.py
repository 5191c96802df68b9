"""A split's scores, with Bland-Altman plots for the report and pictures for the site's page."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from wardround.core.case_scores import CaseReview, scores_of_cases
from wardround.core.figures import Differences, Plot
from wardround.core.statistics.intervals import Array, mean_of_defined
from wardround.core.task import Metrics, Scores
from wardround.tasks.measure.geometry.measurements import column
from wardround.tasks.measure.intervals import Pair, evidence_of
from wardround.tasks.measure.metrics import (
    MAIN_QUANTITIES,
    MEASURES,
    Comparison,
    over_classes,
    reported_classes,
    unit_of,
)

_MOST_POINTS, _MOST_PLOTS = 12, 24


def scores_of(
    comparison: Comparison, min_patients: int, picture_of: Callable[[int], Image.Image]
) -> Scores:
    rows = comparison.rows()
    scores = scores_of_cases(rows, MEASURES, min_patients)
    metrics = over_classes(scores.metrics, rows, min_patients)
    return replace(
        scores,
        metrics=metrics,
        merit=metrics["dice"],
        evidence=evidence_of(comparison.pairs, min_patients),
        review=MeasureReview(rows, MEASURES, picture_of, comparison.pairs, metrics, min_patients),
    )


@dataclass(frozen=True)
class MeasureReview(CaseReview):
    pairs: Sequence[Pair]
    #: The figures that may leave the site. A plot is made only where its bias is among them.
    metrics: Metrics
    min_patients: int

    def resample(self, counts: Array) -> dict[str, Array]:
        draws = super().resample(counts)
        for name in MEASURES:
            if by_class := [draws[n] for n in reported_classes(self.metrics, name)]:
                draws[name] = mean_of_defined(by_class, len(counts))
        return {name: one for name, one in draws.items() if self.metrics[name] is not None}

    def class_patients(self) -> dict[str, set[str]]:
        # A class can be missed only where the site has outlined it.
        return self.patients_with("missed")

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
