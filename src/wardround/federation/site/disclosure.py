"""Decide which of a site's figures may leave it. Every task's figures pass through here."""

import math
from collections.abc import Mapping

from wardround.core.cases.patient_ids import count_patients, is_guessed
from wardround.core.faults import Agreement, Fault
from wardround.core.privacy.min_patients import without_small_groups
from wardround.core.seeds import digest
from wardround.core.statistics.score_details import details_of
from wardround.core.study import Privacy
from wardround.core.task import SPLITS, Json, Scores, SiteData, Split
from wardround.core.work import LocalWork
from wardround.federation.replies import (
    Admission,
    AuditReport,
    ScoreReport,
    SiteSummary,
    TestDetails,
    TrainingReport,
)


class Disclosure:
    def __init__(self, data: SiteData, privacy: Privacy) -> None:
        self._data, self._privacy, self._minimum = data, privacy, privacy.min_patients
        self._patients = {split: count_patients(data.patients(split)) for split in SPLITS}
        self.cases = self._count(len(data.patients("train")))
        #: A hash of all of the data. None for too few patients, and with privacy.epsilon.
        self.seal: str | None = None
        if self.allows("train") and not privacy.epsilon:
            self.seal = digest("seal", data.fingerprint)[:16]

    def allows(self, split: Split) -> bool:
        if split == "val" and self._privacy.epsilon:
            return False  # validation would shape the model (round, thresholds) without noise
        return self._patients[split] >= self._minimum

    def summary(self, fault: Fault | None, on_gpu: bool) -> SiteSummary:
        return SiteSummary(
            cases=self.cases,
            summary=self._data.summary(self._minimum),
            on_gpu=on_gpu,
            seal=self.seal,
            fault=self._reason_of(fault),
        )

    def admission(self, fault: Fault | None, trained_round: int) -> Admission:
        reason = self._reason_of(fault)
        return Admission(
            cases=self.cases, seal=self.seal, fault=reason, trained_round=trained_round
        )

    def training_report(
        self, work: LocalWork, by_part: Mapping[str, int], figures: Json
    ) -> TrainingReport:
        for name in ("loss", "uncertainty"):
            if not (self.allows("train") and math.isfinite(figures.get(name, math.nan))):
                figures[name] = None
        return TrainingReport(
            round=work.round,
            cases=self.cases,
            examples=self._count(work.examples),
            examples_by_part={part: self._count(count) for part, count in by_part.items()},
            **figures,
        )

    def audit_report(self, agreement: Agreement | None) -> AuditReport:
        """With privacy.epsilon nothing leaves, as the budget covers no look at the labels."""
        if agreement is None or self._privacy.epsilon:
            return AuditReport()
        fault = self._reason_of(agreement.fault)
        figures = round(agreement.skill, 2), round(agreement.error, 3)
        if (
            self.allows("train")
            and agreement.patients >= self._minimum
            and all(map(math.isfinite, figures))
        ):
            return AuditReport(
                skill=figures[0],
                error=figures[1],
                least_usual=agreement.least_usual,
                fault_from=agreement.fault_from,
                memorised=agreement.memorised,
                ceiling=agreement.ceiling,
                fault=fault,
            )
        return AuditReport(fault=fault)

    def score_report(self, split: Split, scores: Scores, trained_earlier: bool) -> ScoreReport:
        if not self.allows(split):
            return ScoreReport(metrics={}, merit=None, evidence={})
        return ScoreReport(
            metrics=without_small_groups(scores.metrics, self._minimum),
            merit=scores.merit,
            evidence=scores.evidence if split == "val" else {},
            details=self._details(scores, trained_earlier) if split == "test" else None,
        )

    def _reason_of(self, fault: Fault | None) -> str | None:
        """The kind of a fault says something of the cases, so it needs enough patients too."""
        if fault is None or self._privacy.epsilon:
            return None
        return fault.reason if self.allows("train") else "its own check found a mistake in its data"

    def _details(self, scores: Scores, trained_earlier: bool) -> TestDetails | None:
        if scores.review is None or all(value is None for value in scores.metrics.values()):
            return None
        patients = self._data.patients("test")
        return TestDetails(
            **details_of(scores, patients, self._minimum),
            cases_as_patients=any(map(is_guessed, patients)),
            trained_earlier=trained_earlier,
            plots=list(scores.review.plots()),
        )

    def _count(self, exact: int) -> int:
        """A site with too few patients still needs a weight, so its counts are rounded up."""
        step = 1 if self.allows("train") else self._minimum
        return math.ceil(exact / step) * step
