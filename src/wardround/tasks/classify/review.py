"""A closer look at a site's test scores: resampled, as curves, and case by case."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from wardround.core.figures import Plot
from wardround.core.privacy.min_patients import reportable
from wardround.core.statistics.intervals import mean_of_defined
from wardround.core.task import Metrics, Tile
from wardround.imaging.frames import FrameReader
from wardround.imaging.scans import Case
from wardround.tasks.classify.labels.columns import UNKNOWN
from wardround.tasks.classify.metrics import Array, auc_of_draws, counts_by_score, rarer_patients

_FALSE_POSITIVE_RATES = np.linspace(0, 1, 21)
_BIN_EDGES = (0.05, 0.1, 0.2, 0.35, 0.5, 0.75)
_TITLES = {"": "with reports where there are any", "_image_only": "image only"}


@dataclass(frozen=True)
class ClassifyReview:
    cases: Sequence[Case]
    labels: Sequence[str]
    #: A row for each case and a column for each label: 1, 0 or UNKNOWN.
    values: Array
    #: In the same shape, under the ending of the metrics' names that the site may report.
    probabilities: Mapping[str, Array]
    min_patients: int
    further_plots: Sequence[Plot] = ()

    def resample(self, counts: Array) -> dict[str, Array]:
        return {
            f"auc{ending}": mean_of_defined(
                [
                    auc_of_draws(true, own, counts[:, known])
                    for known, true, own in self._columns(ending)
                ],
                len(counts),
            )
            for ending in self.probabilities
        }

    def decisive_patients(self) -> int:
        """Those who have the rarer answer of any label."""
        patients = np.array([case.patient for case in self.cases])
        return len(set().union(*rarer_patients(patients, self.values).values()))

    def plots(self) -> list[Plot]:
        kinds = (self._roc, self._calibration)
        curves = [plot for kind in kinds for way in self.probabilities for plot in kind(way)]
        return [*curves, *self.further_plots]

    def errors(self) -> list[float]:
        """Each case's Brier score."""
        known, own = self.values != UNKNOWN, next(iter(self.probabilities.values()))
        with np.errstate(invalid="ignore"):
            return list(((own - self.values) ** 2 * known).sum(1) / known.sum(1))

    def draw(self, index: int) -> Tile:
        case, own = self.cases[index], next(iter(self.probabilities.values()))[index]
        lines = [case.caption]
        for title, answer, floor in (("Present", 1, 0), ("Absent, yet likely", 0, 0.3)):
            columns = [n for n in np.argsort(-own) if self.values[index, n] == answer]
            named = [f"{self.labels[n]} {own[n]:.2f}" for n in columns if own[n] >= floor]
            lines += [f"{title}: {', '.join(named)}"] if named else []
        return Tile(FrameReader().read(case.scan.path, case.frame), "\n".join(lines))

    def _columns(self, ending: str) -> Iterator[tuple[Array, Array, Array]]:
        """For each label that has both answers: the cases that have one, it, and the model's."""
        for true, own in zip(self.values.T, self.probabilities[ending].T, strict=True):
            if (true == 0).any() and (true == 1).any():
                yield (known := true != UNKNOWN), true[known], own[known]

    def _roc(self, ending: str) -> Iterator[Plot]:
        """Each step in the curve of a rare label would be one patient's rank."""
        patients, curves = np.array([case.patient for case in self.cases]), []
        for known, true, own in self._columns(ending):
            if min(len(set(patients[known][true == n])) for n in (0, 1)) >= self.min_patients:
                right, wrong = (np.r_[0, n.cumsum() / n.sum()] for n in counts_by_score(true, own))
                curves.append(np.interp(_FALSE_POSITIVE_RATES, wrong, right))
        if curves:
            yield Plot(
                title=f"ROC, {_TITLES[ending]}",
                x_label="False positive rate",
                y_label="True positive rate, mean over labels",
                x=_FALSE_POSITIVE_RATES.tolist(),
                y=np.mean(curves, 0).round(3).tolist(),
                diagonal=True,
            )

    def _calibration(self, ending: str) -> Iterator[Plot]:
        rows, columns = np.nonzero(self.values != UNKNOWN)
        true, own = self.values[rows, columns], self.probabilities[ending][rows, columns]
        bins = np.digitize(own, _BIN_EDGES)
        patients = {n: {self.cases[r].patient for r in rows[bins == n]} for n in np.unique(bins)}
        shown = sorted(reportable(patients, self.min_patients))
        yield Plot(
            title=f"Calibration, {_TITLES[ending]}",
            x_label="Predicted probability",
            y_label="Observed share, over all labels",
            x=[round(float(own[bins == n].mean()), 3) for n in shown],
            y=[round(float(true[bins == n].mean()), 3) for n in shown],
            diagonal=True,
        )


def coverage_plots(metrics: Metrics, error_rate: float) -> list[Plot]:
    return [
        Plot(
            title=f"Answers, {title}",
            x_label=f"Right or unsure should be {1 - error_rate:g} or more",
            y_label="Share",
            x=["Present findings:\nright or unsure", "Absent findings:\nright or unsure", "Unsure"],
            y=[
                metrics[n.format(ending)]
                for n in ("coverage{}/present", "coverage{}/absent", "unsure{}")
            ],
        )
        for ending, title in _TITLES.items()
        if f"unsure{ending}" in metrics
    ]
