"""A site's test results in detail: bootstrap draws, curves, and the error of each case."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from wardround.core.figures import Plot
from wardround.core.privacy.min_patients import reportable
from wardround.core.statistics.intervals import Resample, mean_of_defined, means_by_patient
from wardround.core.task import Metrics, Tile
from wardround.imaging.scans import Case
from wardround.tasks.classify.labels.columns import UNKNOWN
from wardround.tasks.classify.metrics import Array, auc_by_draw, counts_by_score, rarer_patients

_FALSE_POSITIVE_RATES = np.linspace(0, 1, 21)
_BIN_EDGES = (0.05, 0.1, 0.2, 0.35, 0.5, 0.75)
_TITLES = {"": "with reports where there are any", "_image_only": "image only"}


@dataclass(frozen=True)
class ClassifyReview:
    cases: Sequence[Case]
    labels: Sequence[str]
    #: A row for each case and a column for each label: 1, 0 or UNKNOWN.
    values: Array
    #: Arrays of the same shape, by metric suffix. Only those that the site may report are here.
    probabilities: Mapping[str, Array]
    min_patients: int
    further_plots: Sequence[Plot] = ()
    #: Whether each finding is called at its operating point, by suffix as `probabilities`.
    positives: Mapping[str, Array] = field(default_factory=dict)

    def resample(self, counts: Array) -> dict[str, Array]:
        draws = dict(self._operating_points(counts))
        for suffix, by_label in self._aucs.items():
            aucs = {f"auc{suffix}/{label}": auc(counts) for label, auc in by_label.items()}
            draws |= aucs | {f"auc{suffix}": mean_of_defined([*aucs.values()], len(counts))}
        return draws

    @cached_property
    def _aucs(self) -> dict[str, dict[str, Callable[[Array], Array]]]:
        return {
            suffix: {
                label: auc_by_draw(true, probs) for label, true, probs in self._columns(suffix)
            }
            for suffix in self.probabilities
        }

    @cached_property
    def _operating_points(self) -> Resample:
        figures = {}
        for suffix, called in self.positives.items():
            for name, answer in (("sensitivity", 1), ("specificity", 0)):
                right = np.where(self.values == answer, called == answer, np.nan)
                for label, column in zip(self.labels, right.T, strict=True):
                    figures[f"{name}{suffix}/{label}"] = column
        return means_by_patient(figures, [case.patient for case in self.cases])

    def class_patients(self) -> dict[str, set[str]]:
        return {
            label: {self.cases[row].patient for row in np.flatnonzero(true == 1).tolist()}
            for label, true in zip(self.labels, self.values.T, strict=True)
        }

    def decisive_patients(self) -> int:
        """Count the patients who have the rarer answer of any label."""
        patients = np.array([case.patient for case in self.cases])
        return len(set().union(*rarer_patients(patients, self.values).values()))

    def plots(self) -> list[Plot]:
        kinds = (self._roc, self._calibration)
        curves = [plot for kind in kinds for suffix in self.probabilities for plot in kind(suffix)]
        plots = [*curves, *self.further_plots]
        modes = [*self.probabilities.values()]
        if len(modes) == len(_TITLES) and np.array_equal(
            modes[0], modes[1]
        ):  # the site has no reports
            return [plot for plot in plots if not plot.title.endswith(_TITLES[""])]
        return plots

    def errors(self) -> list[float]:
        """Each case's Brier score."""
        known, probs = self.values != UNKNOWN, next(iter(self.probabilities.values()))
        with np.errstate(invalid="ignore"):
            return list(((probs - self.values) ** 2 * known).sum(1) / known.sum(1))

    def draw(self, index: int) -> Tile:
        case, probs = self.cases[index], next(iter(self.probabilities.values()))[index]
        lines = [case.caption]
        for title, answer, floor in (("Present", 1, 0), ("Absent, yet likely", 0, 0.3)):
            columns = [n for n in np.argsort(-probs) if self.values[index, n] == answer]
            named = [f"{self.labels[n]} {probs[n]:.2f}" for n in columns if probs[n] >= floor]
            lines += [f"{title}: {', '.join(named)}"] if named else []
        return Tile(case.picture(), "\n".join(lines))

    def _columns(self, suffix: str) -> Iterator[tuple[str, Array, Array]]:
        """Yield each label that has both answers, with its truth and its prediction."""
        columns = zip(self.labels, self.values.T, self.probabilities[suffix].T, strict=True)
        for label, true, probs in columns:
            if (true == 0).any() and (true == 1).any():
                yield label, true, probs

    def _roc(self, suffix: str) -> Iterator[Plot]:
        """Plot the mean ROC curve, without rare labels, whose steps would show patients' ranks."""
        patients, curves = np.array([case.patient for case in self.cases]), []
        for _, true, probs in self._columns(suffix):
            if min(len(set(patients[true == n])) for n in (0, 1)) >= self.min_patients:
                counts = counts_by_score(true[true != UNKNOWN], probs[true != UNKNOWN])
                tpr, fpr = (np.r_[0, n.cumsum() / n.sum()] for n in counts)
                curves.append(np.interp(_FALSE_POSITIVE_RATES, fpr, tpr))
        if curves:
            yield Plot(
                title=f"ROC, {_TITLES[suffix]}",
                x_label="False positive rate",
                y_label="True positive rate, mean over labels",
                x=_FALSE_POSITIVE_RATES.tolist(),
                y=np.mean(curves, 0).round(3).tolist(),
                diagonal=True,
            )

    def _calibration(self, suffix: str) -> Iterator[Plot]:
        rows, columns = np.nonzero(self.values != UNKNOWN)
        true, probs = self.values[rows, columns], self.probabilities[suffix][rows, columns]
        bins = np.digitize(probs, _BIN_EDGES)
        patients = {n: {self.cases[r].patient for r in rows[bins == n]} for n in np.unique(bins)}
        shown = sorted(reportable(patients, self.min_patients))
        yield Plot(
            title=f"Calibration, {_TITLES[suffix]}",
            x_label="Predicted probability",
            y_label="Observed share, over all labels",
            x=[round(float(probs[bins == n].mean()), 3) for n in shown],
            y=[round(float(true[bins == n].mean()), 3) for n in shown],
            diagonal=True,
        )


def coverage_plots(metrics: Metrics, error_rate: float) -> list[Plot]:
    names = ("coverage{}/present", "coverage{}/absent", "unsure{}")
    return [
        Plot(
            title=f"Answers, {title}",
            x_label=f"Right or unsure should be {1 - error_rate:g} or more",
            y_label="Share",
            x=["Present findings:\nright or unsure", "Absent findings:\nright or unsure", "Unsure"],
            y=[metrics[name.format(suffix)] for name in names],
        )
        for suffix, title in _TITLES.items()
        if f"unsure{suffix}" in metrics
    ]
