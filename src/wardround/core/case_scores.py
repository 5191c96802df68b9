"""Scores for a task that measures each case separately, with intervals and a review page."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

import numpy as np
from PIL import Image

from wardround.core.figures import Measure, Plot
from wardround.core.privacy.min_patients import SubgroupFigure
from wardround.core.statistics.intervals import Array, Resample, means_by_patient
from wardround.core.task import Json, Metrics, Scores, Tile


def scores_of_cases(
    rows: Sequence[Json],
    measures: Mapping[str, Measure],
    min_patients: int,
    picture_of: Callable[[int], Image.Image] = lambda index: Image.new("L", (320, 200)),
) -> Scores:
    """Average each metric over the cases of a patient, and then over patients.

    Each row has a "case", a "patient" and a value for each metric, or None where it is undefined.
    The first of `measures` decides which round's model is kept.
    """
    metrics: Metrics = {}
    for name in (name for name in rows[0] if name not in ("case", "patient")):
        by_patient: dict[str, list[float]] = {}
        for row in rows:
            if row[name] is not None:
                by_patient.setdefault(row["patient"], []).append(row[name])
        means = [fmean(values) for values in by_patient.values()]
        enough = len(means) >= min_patients
        metrics[name] = SubgroupFigure(fmean(means), len(means)) if enough else None
    main, measure = next(iter(measures.items()))
    merit = None if (figure := metrics[main]) is None else -_as_error(figure, measure)
    return Scores(metrics, merit, by_case=rows, review=CaseReview(rows, measures, picture_of))


@dataclass(frozen=True)
class CaseReview:
    rows: Sequence[Json]
    measures: Mapping[str, Measure]
    picture_of: Callable[[int], Image.Image]

    def resample(self, counts: Array) -> dict[str, Array]:
        return dict(self._means(counts))

    @cached_property
    def _means(self) -> Resample:
        names = (name for name in self.rows[0] if name.partition("/")[0] in self.measures)
        figures = {name: np.array([row[name] for row in self.rows], float) for name in names}
        return means_by_patient(figures, [row["patient"] for row in self.rows])

    def patients_with(self, metric: str) -> dict[str, set[str]]:
        """For each subgroup of the metric, return the patients who have a value."""
        return {
            name.partition("/")[2]: {row["patient"] for row in self.rows if row[name] is not None}
            for name in self.rows[0]
            if name.startswith(f"{metric}/")
        }

    def decisive_patients(self) -> None:
        return None

    def plots(self) -> list[Plot]:
        return []

    def errors(self) -> list[float]:
        main, measure = next(iter(self.measures.items()))
        return [math.nan if r[main] is None else _as_error(r[main], measure) for r in self.rows]

    def draw(self, index: int) -> Tile:
        return Tile(self.picture_of(index), f"{self.rows[index]['case']}\n{self.caption(index)}")

    def caption(self, index: int) -> str:
        main, measure = next(iter(self.measures.items()))
        return f"{measure.title} {self.rows[index][main]:.{measure.digits}f}"


def _as_error(figure: float, measure: Measure) -> float:
    return figure if measure.lower_is_better else -figure
