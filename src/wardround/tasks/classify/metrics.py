"""Scores by label, with and without reports, and how honest the imputation's variance is."""

import math
from collections.abc import Callable, Sequence
from statistics import NormalDist, fmean
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wardround.core.figures import Measure
from wardround.core.privacy.min_patients import SubgroupFigure, reportable
from wardround.core.task import Metrics, Scores
from wardround.tasks.classify.labels.columns import UNKNOWN
from wardround.tasks.classify.networks.common import Reading, masked_bce

Array = NDArray[Any]

MEASURES = {
    "auc": Measure("AUC", at_most=1, judged=True),
    "auc_image_only": Measure("image-only AUC", at_most=1, judged=True),
    "coverage": Measure("Coverage", digits=2),
    "unsure": Measure("Unsure", lower_is_better=True, digits=2),
    "coverage_image_only": Measure("image-only coverage", digits=2),
    "unsure_image_only": Measure("image-only unsure", lower_is_better=True, digits=2),
    "imputation_ece": Measure("Imputation ECE", lower_is_better=True),
}
_COVERAGE_LEVELS = np.arange(1, 20) / 20
# More reports than this would cost memory, and change no figure.
_MAX_IMPUTATIONS = 5000


def uncertainty_of(logits: Tensor, strangeness: Tensor) -> Tensor:
    """The labels' mean entropy in bits, with what is left of 1 discounted for a strange image."""
    entropy = torch.special.entr(logits.sigmoid()) + torch.special.entr((-logits).sigmoid())
    uncertainty: Tensor = 1 - (1 - entropy.mean(1) / math.log(2)) / strangeness
    return uncertainty


def counts_by_score(true: Array, probability: Array) -> tuple[Array, Array]:
    """Positives and negatives at each distinct score, from the highest down.

    scikit-learn's checks of its input took a fifth of a study's time, so it is only the oracle.
    """
    _, rank = np.unique(-probability, return_inverse=True)
    return np.bincount(rank, true == 1), np.bincount(rank, true == 0)


def auc_of_draws(true: Array, probability: Array, counts: Array) -> Array:
    """In each draw, from each positive's count of drawn negatives below it. A tie counts half."""
    negatives = np.flatnonzero(true == 0)
    negatives = negatives[np.argsort(probability[negatives])]
    below = np.pad(counts[:, negatives].cumsum(1), [(0, 0), (1, 0)])
    lower, upper = (
        below[:, np.searchsorted(probability[negatives], probability[true == 1], side)]
        for side in ("left", "right")
    )
    positives = counts[:, true == 1]
    auc: Array = (positives * (lower + upper) / 2).sum(1) / positives.sum(1) / below[:, -1]
    return auc


def roc_auc(true: Array, probability: Array) -> float:
    return float(auc_of_draws(true, probability, np.ones((1, len(true))))[0])


def rarer_patients(patients: Array, values: Array) -> dict[int, set[str]]:
    """By label, those with its rarer answer. Its figures rest on them, or else are undefined."""
    rarer = (min(set(patients[own == 0]), set(patients[own == 1]), key=len) for own in values.T)
    return {column: own for column, own in enumerate(rarer) if own}


def average_precision(true: Array, probability: Array) -> float:
    positives, negatives = counts_by_score(true, probability)
    precision = positives.cumsum() / (positives + negatives).cumsum()
    return float(precision @ positives / positives.sum())


def probability_ece(true: Array, probability: Array) -> float:
    """How far the probabilities are from the observed rates, over ten bins of equal width."""
    bins = np.minimum(probability * 10, 9).astype(int)
    return float(np.abs(np.bincount(bins, probability - true)).sum() / len(true))


def coverage_ece(error: Array, variance: Array) -> float:
    """How far Gaussian intervals of 5% to 95% are from holding that share of the true values."""
    standard = np.abs(error) / np.sqrt(variance)
    covered = [
        (standard <= NormalDist().inv_cdf((1 + level) / 2)).mean() for level in _COVERAGE_LEVELS
    ]
    return float(np.abs(covered - _COVERAGE_LEVELS).mean())


class Tally:
    """Takes a split's readings batch by batch, and keeps only what the scores need."""

    def __init__(self, labels: Sequence[str], patients: Sequence[str], values: Tensor) -> None:
        self._labels, self._patients, self._values = labels, np.array(patients), values
        self._batches: list[tuple[Tensor, Tensor, Tensor]] = []
        self._imputations: list[tuple[int, Array, Array]] = []
        self._seen = 0

    def add(self, reading: Reading, has_report: Tensor) -> None:
        self._batches.append((reading.logits, reading.image_only_logits, reading.strangeness))
        if reading.imputed is not None and reading.variance is not None:
            error, variance = (
                (reading.text - reading.imputed).cpu().numpy(),
                reading.variance.cpu().numpy(),
            )
            for row in has_report.nonzero()[:, 0].tolist():
                if len(self._imputations) < _MAX_IMPUTATIONS:
                    self._imputations.append(
                        (self._seen + row, error[row].copy(), variance[row].copy())
                    )
        self._seen += len(has_report)

    def both_logits(self) -> tuple[Tensor, Tensor]:
        """With the reports that there are, and without any."""
        logits, without = (torch.cat([batch[n] for batch in self._batches]).cpu() for n in (0, 1))
        return logits, without

    def logits(self, min_patients: int) -> dict[str, Tensor]:
        """With reports and without, under the ending of their metrics' names."""
        logits, without = self.both_logits()
        # With few reports, the two sets of scores would differ by just those patients.
        changed = set(self._patients[(logits != without).any(1).numpy()])
        return ({} if 0 < len(changed) < min_patients else {"": logits}) | {"_image_only": without}

    def scores(self, min_patients: int) -> Scores:
        labelled = (self._values != UNKNOWN).any(1).numpy()
        if len(set(self._patients[labelled])) < min_patients:
            return Scores({})
        ways = self.logits(min_patients)
        strangeness = torch.cat([batch[2] for batch in self._batches]).cpu()
        metrics = self._imputation(min_patients)
        for suffix, own in ways.items():
            metrics |= self._by_label(own.double().sigmoid().numpy(), suffix, min_patients)
            metrics |= self._by_certainty(own, strangeness, suffix, min_patients)
        # Small sites' AUC jumps from round to round, and their log loss does not.
        return Scores(
            metrics, merit=-fmean(float(masked_bce(own, self._values)) for own in ways.values())
        )

    def _by_label(self, probabilities: Array, suffix: str, min_patients: int) -> Metrics:
        measures: dict[str, Callable[[Array, Array], Any]] = {
            "auc": roc_auc,
            "average_precision": average_precision,
            "probability_ece": probability_ece,
        }
        values = self._values.numpy()
        rarer = rarer_patients(self._patients, values)
        # With one such patient in all, even the mean would be that patient's rank.
        if len(set().union(*rarer.values())) < min(2, min_patients):
            rarer = {}
        shown, known = reportable(rarer, min_patients), values != UNKNOWN
        metrics: Metrics = {}
        for name, measure in measures.items():
            figures = {
                c: SubgroupFigure(
                    measure(values[known[:, c], c], probabilities[known[:, c], c]), len(own)
                )
                for c, own in rarer.items()
            }
            metrics[name + suffix] = fmean(figures.values()) if figures else None
            for column, label in enumerate(self._labels):
                metrics[f"{name}{suffix}/{label}"] = figures[column] if column in shown else None
        return metrics

    def _by_certainty(
        self, logits: Tensor, strangeness: Tensor, suffix: str, min_patients: int
    ) -> Metrics:
        """The Brier score of the surer half of the cases, and of the other half."""
        known = (self._values != UNKNOWN).numpy()
        squared = ((logits.sigmoid() - self._values) ** 2).numpy() * known
        order = uncertainty_of(logits, strangeness).argsort(stable=True).numpy()
        halves = dict(
            zip(("surer", "less_sure"), np.array_split(order[known[order].any(1)], 2), strict=True)
        )
        patients = {half: set(self._patients[rows]) for half, rows in halves.items()}
        shown = reportable(patients, min_patients)
        return {
            f"brier{suffix}/{half}_half": SubgroupFigure(
                squared[rows].sum() / known[rows].sum(), len(patients[half])
            )
            if half in shown
            else None
            for half, rows in halves.items()
        }

    def _imputation(self, min_patients: int) -> Metrics:
        patients = self._patients[[case for case, _, _ in self._imputations]]
        if len(set(patients)) < min_patients:
            return {}
        _, error, variance = (np.stack(column) for column in zip(*self._imputations, strict=True))
        metrics: Metrics = {"imputation_ece": coverage_ece(error, variance)}
        squared, cases = error**2, np.arange(len(error))
        by_value = squared.ravel(), variance.ravel(), cases.repeat(error.shape[1])
        by_case = squared.mean(1), variance.mean(1), cases
        for name, (errors, variances, owners) in (("error", by_value), ("case_error", by_case)):
            deciles = dict(enumerate(np.array_split(variances.argsort(kind="stable"), 10), 1))
            owned = {n: set(patients[np.unique(owners[places])]) for n, places in deciles.items()}
            shown = reportable(owned, min_patients)
            for number, places in deciles.items():
                figure = (
                    SubgroupFigure(errors[places].mean(), len(owned[number]))
                    if number in shown
                    else None
                )
                metrics[f"imputation_{name}/decile_{number}"] = figure
        return metrics
