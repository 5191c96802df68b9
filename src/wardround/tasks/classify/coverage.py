"""A site's counts of wrong answers: at each limit for calibration, and in the end as coverage.

Each patient counts once. Their error is the share of their findings, in all images, that is wrong.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from wardround.core.privacy.min_patients import SubgroupFigure, reportable
from wardround.core.task import Json, Metrics
from wardround.tasks.classify.conformal import (
    ABSENT,
    ALL_LABELS,
    ANSWERS,
    GRID,
    IMAGE_ONLY,
    PRESENT,
    UNSURE,
    WITH_REPORT,
    as_evidence,
    counts_under,
)
from wardround.tasks.classify.labels.columns import UNKNOWN
from wardround.tasks.classify.metrics import Array

#: The rows and the columns of some findings, and their weights, which add up to 1 for a patient.
Group = tuple[tuple[Array, Array], Array]


class TrueLabels:
    """A split's labels. Arrays have a row for each case and a column for each label."""

    def __init__(
        self, labels: Sequence[str], patients: Sequence[str], values: Array, min_patients: int
    ) -> None:
        self._labels, self._values, self._min_patients = labels, values, min_patients
        self._patient_of_case = np.unique(patients, return_inverse=True)[1]

    def evidence(self, with_reports: Array, without: Array, has_report: Array) -> Json:
        """From the logits less the typical image's."""
        entries = []
        ways = ((IMAGE_ONLY, without, True), (WITH_REPORT, with_reports, has_report[:, None]))
        for way, beyond, counted in ways:
            for truth, margins in ((PRESENT, beyond), (ABSENT, -beyond)):
                for label, (cells, weights) in self._groups((self._values == truth) & counted):
                    first_wrong_at = np.searchsorted(GRID, margins[cells], "right")
                    wrong = np.bincount(first_wrong_at, weights, len(GRID) + 1).cumsum()[:-1]
                    rounded_up = (np.ceil(wrong * 10 - 1e-6) / 10 + 0.0).tolist()
                    entries.append(
                        counts_under(way, truth, label, round(weights.sum()), rounded_up)
                    )
        return as_evidence(entries)

    def coverage(self, answers: Array, ending: str) -> Metrics:
        covered, both = (answers == self._values) | (answers == UNSURE), []
        metrics: Metrics = {}
        for truth in (PRESENT, ABSENT):
            groups, name = (
                dict(self._groups(self._values == truth)),
                f"coverage{ending}/{ANSWERS[truth]}",
            )
            both.append(_share(covered, groups.get(ALL_LABELS)))
            metrics[name] = both[-1]
            metrics |= {f"{name}/{k}": _share(covered, groups.get(k)) for k in self._labels}
        known = [share for share in both if share is not None]
        metrics[f"coverage{ending}"] = min(known) if len(known) == len(both) else None
        labelled = dict(self._groups(self._values != UNKNOWN)).get(ALL_LABELS)
        return metrics | {f"unsure{ending}": _share(answers == UNSURE, labelled)}

    def _groups(self, chosen: Array) -> Iterator[tuple[str, Group]]:
        """All chosen findings, and those of each label, as far as the site may report on them."""
        rows, columns = np.nonzero(chosen)
        patients = self._patient_of_case[rows]
        if len(set(patients)) < self._min_patients:
            return
        members = {self._labels[n]: columns == n for n in np.unique(columns).tolist()}
        shown = reportable(
            {k: set(patients[own]) for k, own in members.items()}, self._min_patients
        )
        members = {label: own for label, own in members.items() if label in shown}
        for label, own in ({ALL_LABELS: np.ones(len(rows), bool)} | members).items():
            yield label, ((rows[own], columns[own]), 1 / np.bincount(patients[own])[patients[own]])


def _share(true: Array, group: Group | None) -> float | None:
    if group is None:
        return None
    cells, weights = group
    return SubgroupFigure(np.average(true[cells], weights=weights), round(weights.sum()))
