"""Count a site's wrong answers: at each candidate limit for calibration, and later as coverage.

Each patient counts once. Their error is the share of wrong findings over all their images.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from wardround.core.privacy.min_patients import SubgroupFigure, reportable
from wardround.core.task import Json, Metrics
from wardround.tasks.classify.conformal import (
    ABSENT,
    ALL_LABELS,
    ANSWERS,
    EVIDENCE_KEY,
    GRID,
    IMAGE_ONLY,
    PRESENT,
    UNSURE,
    WITH_REPORT,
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
        """Count the errors at each limit. Pass the logits as `Scale.margins` gives them."""
        entries = []
        modes = ((IMAGE_ONLY, without, True), (WITH_REPORT, with_reports, has_report[:, None]))
        for mode, logits, counted in modes:
            for truth, margins in ((PRESENT, logits), (ABSENT, -logits)):
                for label, (cells, weights) in self._groups((self._values == truth) & counted):
                    first_wrong_at = np.searchsorted(GRID, margins[cells], "right")
                    wrong = np.bincount(first_wrong_at, weights, len(GRID) + 1).cumsum()[:-1]
                    rounded_up = (np.ceil(wrong * 10 - 1e-6) / 10 + 0.0).tolist()
                    group, patients = [mode, ANSWERS[truth], label], round(weights.sum())
                    entries.append({"group": group, "patients": patients, "wrong": rounded_up})
        return {EVIDENCE_KEY: entries}

    def coverage(self, answers: Array, suffix: str) -> Metrics:
        covered = (answers == self._values) | (answers == UNSURE)
        present, absent = (f"coverage{suffix}/{ANSWERS[truth]}" for truth in (PRESENT, ABSENT))
        metrics = self._shares(present, covered, PRESENT) | self._shares(absent, covered, ABSENT)
        shares = metrics[present], metrics[absent]
        known = [share for share in shares if share is not None]
        metrics[f"coverage{suffix}"] = min(known) if len(known) == len(shares) else None
        labelled = dict(self._groups(self._values != UNKNOWN)).get(ALL_LABELS)
        return metrics | {f"unsure{suffix}": _share(answers == UNSURE, labelled)}

    def at_operating_points(self, positives: Array, suffix: str) -> Metrics:
        sensitivity = self._shares(f"sensitivity{suffix}", positives, PRESENT)
        return sensitivity | self._shares(f"specificity{suffix}", ~positives, ABSENT)

    def _shares(self, name: str, flags: Array, truth: int) -> Metrics:
        """The flagged share of the findings that are `truth`, in all and for each label."""
        groups = dict(self._groups(self._values == truth))
        by_label = {f"{name}/{label}": _share(flags, groups.get(label)) for label in self._labels}
        return {name: _share(flags, groups.get(ALL_LABELS))} | by_label

    def _groups(self, selected: Array) -> Iterator[tuple[str, Group]]:
        """Yield the selected findings together, then by label. Skip groups of too few patients."""
        rows, columns = np.nonzero(selected)
        patients = self._patient_of_case[rows]
        if len(set(patients)) < self._min_patients:
            return
        members = {self._labels[n]: columns == n for n in np.unique(columns).tolist()}
        by_label = {label: set(patients[mask]) for label, mask in members.items()}
        shown = reportable(by_label, self._min_patients)
        members = {label: mask for label, mask in members.items() if label in shown}
        for label, mask in ({ALL_LABELS: np.ones(len(rows), bool)} | members).items():
            weights = 1 / np.bincount(patients[mask])[patients[mask]]
            yield label, ((rows[mask], columns[mask]), weights)


def _share(flags: Array, group: Group | None) -> float | None:
    if group is None:
        return None
    cells, weights = group
    return SubgroupFigure(np.average(flags[cells], weights=weights), round(weights.sum()))
