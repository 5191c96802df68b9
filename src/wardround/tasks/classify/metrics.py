"""Score each label with and without reports, and check the imputer's predicted variance."""

import math
from collections.abc import Callable, Sequence
from statistics import NormalDist, fmean
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wardround.core.figures import Measure, share
from wardround.core.privacy.min_patients import SubgroupFigure, reportable
from wardround.core.task import Metrics, Scores
from wardround.tasks.classify.labels.columns import UNKNOWN
from wardround.tasks.classify.networks.common import Output, masked_bce

Array = NDArray[Any]

MEASURES = {
    "auc": Measure("AUC with reports", at_most=1, judged=True, chance=0.5, optional=True),
    "auc_image_only": Measure("image-only AUC", at_most=1, judged=True, chance=0.5),
    "unsure": Measure("unsure with reports", lower_is_better=True, digits=2, optional=True),
    "unsure_image_only": Measure("image-only unsure", lower_is_better=True, digits=2),
    "coverage": Measure("coverage with reports", digits=2, optional=True),
    "coverage_image_only": Measure("image-only coverage", digits=2),
    "imputation_ece": Measure("imputation ECE", lower_is_better=True, optional=True),
}
LABEL_MEASURES = {
    "auc": MEASURES["auc"],
    "auc_image_only": MEASURES["auc_image_only"],
    "sensitivity": share("sensitivity with reports", digits=2, among_class=True, optional=True),
    "sensitivity_image_only": share("image-only sensitivity", digits=2, among_class=True),
    "specificity": share("specificity with reports", digits=2, optional=True),
    "specificity_image_only": share("image-only specificity", digits=2),
}
_COVERAGE_LEVELS = np.arange(1, 20) / 20
# Scoring the imputer on more reports than this would cost memory and change no figure.
_MAX_IMPUTATIONS = 5000


def uncertainty_of(logits: Tensor, strangeness: Tensor) -> Tensor:
    """Return the labels' mean entropy in bits, moved towards 1 the stranger the image is."""
    entropy = torch.special.entr(logits.sigmoid()) + torch.special.entr((-logits).sigmoid())
    uncertainty: Tensor = 1 - (1 - entropy.mean(1) / math.log(2)) / strangeness
    return uncertainty


def counts_by_score(true: Array, probability: Array) -> tuple[Array, Array]:
    """Count the positives and the negatives at each distinct score, from the highest down.

    Only the tests use scikit-learn for this, as its input checks cost a fifth of a study's time.
    """
    _, rank = np.unique(-probability, return_inverse=True)
    return np.bincount(rank, true == 1), np.bincount(rank, true == 0)


def auc_by_draw(true: Array, probability: Array) -> Callable[[Array], Array]:
    """Rank the cases once, and return the function that gives the AUC of each bootstrap draw.

    It takes `counts[draw, case]`, a weight. Ties count half, and unknown cases not at all.
    """
    negatives, positives = np.flatnonzero(true == 0), np.flatnonzero(true == 1)
    negatives = negatives[np.argsort(probability[negatives])]
    lower, upper = (
        np.searchsorted(probability[negatives], probability[positives], side)
        for side in ("left", "right")
    )

    def auc(counts: Array) -> Array:
        below = np.zeros((len(counts), len(negatives) + 1))
        np.cumsum(counts.take(negatives, 1), 1, out=below[:, 1:])
        drawn, beaten = counts.take(positives, 1), (below.take(lower, 1) + below.take(upper, 1)) / 2
        return np.asarray((drawn * beaten).sum(1) / drawn.sum(1) / below[:, -1])

    return auc


def roc_auc(true: Array, probability: Array) -> float:
    return float(auc_by_draw(true, probability)(np.ones((1, len(true))))[0])


def rarer_patients(patients: Array, values: Array) -> dict[int, set[str]]:
    """For each label that has both answers, return the patients who have the rarer one."""
    rarer = (min(set(patients[true == 0]), set(patients[true == 1]), key=len) for true in values.T)
    return {column: group for column, group in enumerate(rarer) if group}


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


class Scorer:
    """Collects a split's outputs batch by batch, and keeps only what the scores need."""

    def __init__(self, labels: Sequence[str], patients: Sequence[str], values: Tensor) -> None:
        self._labels, self._patients, self._values = labels, np.array(patients), values
        self._batches: list[tuple[Tensor, Tensor, Tensor]] = []
        self._imputations: list[tuple[int, Array, Array]] = []
        self._seen = 0

    def add(self, output: Output, has_report: Tensor) -> None:
        self._batches.append((output.logits, output.image_only_logits, output.strangeness))
        if output.imputed is not None and output.variance is not None:
            error = (output.text - output.imputed).cpu().numpy()
            variance = output.variance.cpu().numpy()
            room = _MAX_IMPUTATIONS - len(self._imputations)
            for row in has_report.nonzero()[:room, 0].tolist():
                case = self._seen + row
                self._imputations.append((case, error[row].copy(), variance[row].copy()))
        self._seen += len(has_report)

    def both_logits(self) -> tuple[Tensor, Tensor]:
        """Return the logits with the available reports, and those from the images alone."""
        logits, without = (torch.cat([batch[n] for batch in self._batches]).cpu() for n in (0, 1))
        return logits, without

    def logits(self, min_patients: int) -> dict[str, Tensor]:
        """Return the logits that the site may report on, by the suffix of their metrics' names."""
        logits, without = self.both_logits()
        # If few patients have reports, the difference of the two scores would reveal theirs.
        changed = set(self._patients[(logits != without).any(1).numpy()])
        return ({} if 0 < len(changed) < min_patients else {"": logits}) | {"_image_only": without}

    def scores(self, min_patients: int) -> Scores:
        labelled = (self._values != UNKNOWN).any(1).numpy()
        if len(set(self._patients[labelled])) < min_patients:
            return Scores({})
        by_suffix = self.logits(min_patients)
        strangeness = torch.cat([batch[2] for batch in self._batches]).cpu()
        metrics = self._imputation(min_patients)
        for suffix, logits in by_suffix.items():
            metrics |= self._by_label(logits.double().sigmoid().numpy(), suffix, min_patients)
            metrics |= self._by_certainty(logits, strangeness, suffix, min_patients)
        # Rounds are compared by log loss, because a small site's AUC jumps from round to round.
        loss = fmean(float(masked_bce(logits, self._values)) for logits in by_suffix.values())
        return Scores(metrics, merit=-loss)

    def _by_label(self, probabilities: Array, suffix: str, min_patients: int) -> Metrics:
        measures: dict[str, Callable[[Array, Array], Any]] = {
            "auc": roc_auc,
            "average_precision": average_precision,
            "probability_ece": probability_ece,
        }
        values = self._values.numpy()
        rarer = rarer_patients(self._patients, values)
        # If only one patient has any rarer answer, even the mean would reveal that patient's rank.
        if len(set().union(*rarer.values())) < min(2, min_patients):
            rarer = {}
        shown, known = reportable(rarer, min_patients), values != UNKNOWN
        metrics: Metrics = {}
        for name, measure in measures.items():
            figures = {}
            for column, group in rarer.items():
                cells = known[:, column], column
                value = measure(values[cells], probabilities[cells])
                figures[column] = SubgroupFigure(value, len(group))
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
        surer, less_sure = np.array_split(order[known[order].any(1)], 2)
        halves = {f"brier{suffix}/surer_half": surer, f"brier{suffix}/less_sure_half": less_sure}
        patients = {name: set(self._patients[rows]) for name, rows in halves.items()}
        metrics: Metrics = dict.fromkeys(halves)
        for name in reportable(patients, min_patients):
            brier = squared[halves[name]].sum() / known[halves[name]].sum()
            metrics[name] = SubgroupFigure(brier, len(patients[name]))
        return metrics

    def _imputation(self, min_patients: int) -> Metrics:
        """Score the imputer: its calibration, and its error in each decile of its variance."""
        patients = self._patients[[case for case, _, _ in self._imputations]]
        if len(set(patients)) < min_patients:
            return {}
        _, error, variance = (np.stack(column) for column in zip(*self._imputations, strict=True))
        metrics: Metrics = {"imputation_ece": coverage_ece(error, variance)}
        squared, cases = error**2, np.arange(len(error))
        by_value = squared.ravel(), variance.ravel(), cases.repeat(error.shape[1])
        by_case = squared.mean(1), variance.mean(1), cases
        for kind, (errors, variances, case_of) in (("error", by_value), ("case_error", by_case)):
            parts = np.array_split(variances.argsort(kind="stable"), 10)
            deciles = {f"imputation_{kind}/decile_{n}": rows for n, rows in enumerate(parts, 1)}
            groups = {k: set(patients[np.unique(case_of[rows])]) for k, rows in deciles.items()}
            metrics |= dict.fromkeys(deciles)
            for name in reportable(groups, min_patients):
                metrics[name] = SubgroupFigure(errors[deciles[name]].mean(), len(groups[name]))
        return metrics
