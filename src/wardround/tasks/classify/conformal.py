"""Answer present, absent or unsure, by conformal prediction on the sites' pooled counts.

A finding's margin is its logit's distance from the typical image's, signed by the true answer.
An answer can be wrong only if the margin is below a limit, which is chosen from the sites' counts.
Present and absent findings have separate limits. With a single limit, always answering "absent"
would meet the error rate for a rare finding.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from wardround.core.task import Json, Metrics
from wardround.tasks.classify.options import ERROR_RATES
from wardround.tasks.classify.reports.report_reading import AFFIRMED, UNMENTIONED

ABSENT, PRESENT, UNSURE = 0, 1, 2
ANSWERS = ("absent", "present", "unsure")
IMAGE_ONLY, WITH_REPORT = "image_only", "with_report"
MODES = {IMAGE_ONLY: "Without a report", WITH_REPORT: "With a report"}
#: The name for all labels together. It cannot clash, since no label has an empty name.
ALL_LABELS = ""
# The candidate limits. Each site counts its wrong answers at every one of them. They are closest
# near 0, where the margins of an image without a report lie.
_STEPS = np.r_[np.arange(1, 40) / 20, np.arange(10, 20) / 5, np.arange(8, 25) / 2]
GRID = np.r_[-_STEPS[::-1], 0, _STEPS]

#: The key of the counts in a site's evidence, and of the limits in the calibration.
EVIDENCE_KEY = "answers"
#: It is true in a calibration whose margins are in each label's own unit. Older ones are in logits.
UNITS_KEY = "own_units"
# A label's own limit needs enough patients to allow about this many errors. With fewer it follows
# the one worst patient, and makes most answers unsure.
_ERRORS_FOR_OWN_LIMIT = 3
# From this share of unsure answers on, the model is of little use as it is.
_MOSTLY_UNSURE = 0.75


class Scale(NamedTuple):
    """Puts rare and common labels on one scale, so that they can share a limit."""

    #: Each label's logit for the training sites' mean image.
    typical: Tensor
    #: The logits in one unit of margin, with a row for each of the MODES.
    units: Tensor

    def margins(self, logits: Tensor) -> Tensor:
        """Convert logits of the shape (case, mode, label)."""
        return (logits - self.typical) / self.units

    def logits(self, margins: Tensor) -> Tensor:
        return self.typical + margins * self.units


class Counts(NamedTuple):
    """How many patients a group has at all sites, and how many are wrong at each limit."""

    patients: int
    wrong: np.ndarray


def pooled_counts(evidence: Sequence[Json]) -> dict[tuple[str, str, str], Counts]:
    """Add up the sites' counts for each mode, true answer and label."""
    pooled: dict[tuple[str, str, str], Counts] = {}
    for site in evidence:
        for entry in site.get(EVIDENCE_KEY, ()):
            mode, truth, label = entry["group"]
            patients, wrong = pooled.get((mode, truth, label), (0, np.zeros(len(GRID))))
            pooled[mode, truth, label] = Counts(
                patients + entry["patients"], wrong + entry["wrong"]
            )
    return pooled


def choose_limits(evidence: Sequence[Json]) -> Json:
    """Choose a limit, or None, for each mode, true answer, label and error rate."""
    chosen: Json = {}
    counts = pooled_counts(evidence)
    for (mode, truth, label), (patients, wrong) in counts.items():
        # The new patient may be wrong too. They are drawn from all sites together, so one error is
        # added. Adding one for each site would spend nearly the whole rate when sites are small.
        risk = (wrong + 1) / (patients + 1)
        limits = {str(rate): max(GRID[risk <= rate].tolist(), default=None) for rate in ERROR_RATES}
        if patients < counts[mode, truth, ALL_LABELS].patients:
            limits |= {
                str(rate): None for rate in ERROR_RATES if patients < _ERRORS_FOR_OWN_LIMIT / rate
            }
        group = {"patients": patients, "limits": limits}
        chosen.setdefault(mode, {}).setdefault(truth, {})[label] = group
    return {EVIDENCE_KEY: chosen, UNITS_KEY: True}


def caution_if_unsure(calibration: Json, metrics: Metrics) -> str:
    if not calibration.get(EVIDENCE_KEY):
        return (
            "The model always answers unsure, as validation patients were too few or "
            "privacy.epsilon withheld them. Only its probabilities and operating points are of use."
        )
    shares = {"without a report": "unsure_image_only", "with reports": "unsure"}
    high = [
        f"{share:.0%} of findings {mode}"
        for mode, name in shares.items()
        if (share := metrics.get(name) or 0) >= _MOSTLY_UNSURE
    ]
    advice = "More patients, or a higher classify.error_rate, give more answers."
    return f"The model answers unsure for {', and '.join(high)}. {advice}" if high else ""


@dataclass(frozen=True)
class Rule:
    """Thresholds on the logits, with a row for each of the MODES and a column for each label."""

    absent_below: Tensor
    present_above: Tensor
    #: The operating point, which lies between the two.
    positive_above: Tensor

    def positives(self, logits: Tensor, has_report: Tensor) -> Tensor:
        return logits > self.positive_above[has_report.long()]

    def answers(
        self, logits: Tensor, has_report: Tensor, stances: Tensor, unfamiliar: Tensor
    ) -> Tensor:
        """Answer for each case and label. An unclear or contradicting report makes it unsure."""
        mode, stated = has_report.long(), stances * has_report[:, None]
        answers = torch.where((logits < self.absent_below[mode]) & (stated <= 0), ABSENT, UNSURE)
        undisputed = (stated == UNMENTIONED) | (stated == AFFIRMED)
        answers = torch.where((logits > self.present_above[mode]) & undisputed, PRESENT, answers)
        return torch.where(unfamiliar[:, None], UNSURE, answers)


class Limits:
    """A calibration's limits at one error rate."""

    def __init__(self, calibration: Json, labels: Sequence[str], error_rate: float) -> None:
        self.error_rate = error_rate
        self._calibrated, self._labels = calibration[EVIDENCE_KEY], labels
        self.exist = bool(self._calibrated)

    def rule(self, scale: Scale) -> Rule:
        """Turn the limits into thresholds on the logits. The operating point is the typical one."""
        present, absent = (
            torch.tensor([self._by_label(mode, truth) for mode in MODES])
            for truth in (PRESENT, ABSENT)
        )
        # Clamped so that no answer contradicts its probability. That only adds unsure answers.
        lower = scale.logits(present).clamp(max=0)
        upper = scale.logits(-absent).clamp(min=0)
        return Rule(lower, upper, scale.typical.clamp(lower, upper))

    def promise(self) -> str:
        return (
            f"The answers are for an error rate of {self.error_rate:.0%}, by conformal "
            "prediction. On average over patients like the training sites' validation patients, at "
            "most that share of a patient's present findings is called absent, and at most that "
            "share of the absent ones is called present. Coverage is the lower of the two shares "
            "that are right or unsure. It is promised for no single site, and for no other "
            "hospital."
        )

    def in_one_sentence(self, modes: Iterable[str]) -> tuple[str, bool]:
        """Say what the answers in these modes are worth, and whether some were never possible."""
        clauses, has_gaps = [], False
        for mode in modes:
            has_gaps |= bool(self.gaps(mode))
            limits = {
                "absent": self._by_label(mode, PRESENT),
                "present": self._by_label(mode, ABSENT),
            }
            if never := [answer for answer, own in limits.items() if -math.inf in own]:
                some = any(max(limits[answer]) > -math.inf for answer in never)
                what = " or ".join(never) + " for some labels" * some
                clauses.append(f"{MODES[mode].lower()} the model never answers {what}")
        text = f"The answers are for an error rate of {self.error_rate:.0%}"
        if clauses:
            text += f", but for want of validation patients, {', and '.join(clauses)}"
        elif has_gaps:
            text += ", which for some labels holds only over all labels together"
        return f"{text}{' (see the model card)' * has_gaps}.", bool(clauses)

    def gaps(self, mode: str) -> list[str]:
        """Describe the guarantees that are missing because validation patients were too few."""
        if not any(self._group(mode, n, ALL_LABELS).get("patients") for n in (PRESENT, ABSENT)):
            return [
                f"{MODES[mode]}, it always answers unsure. Too few validation patients were "
                "reported on, or none because of privacy.epsilon."
            ]
        gaps = []
        for truth, opposite in ((PRESENT, ABSENT), (ABSENT, PRESENT)):
            too_rare = [k for k in self._labels if self._limit(mode, truth, k) == -math.inf]
            if not too_rare:
                continue
            group, answer = self._group(mode, truth, ALL_LABELS), ANSWERS[opposite]
            patients = group.get("patients", 0)
            # Models before 0.3.0 were charged one error for each of their "sites".
            needed = round(group.get("sites", 1) * (1 / self.error_rate - 1))
            which = "any label" if len(too_rare) == len(self._labels) else ", ".join(too_rare)
            counted = (
                f"sites reported on {patients} with a finding {ANSWERS[truth]}, and this error "
                f"rate needs at least {needed}"
            )
            if self._limit(mode, truth, ALL_LABELS) == -math.inf:
                gaps.append(
                    f"{MODES[mode]}, it never answers {answer} for {which}. Too few validation "
                    f"patients: {counted}."
                )
                continue
            if patients < 2 * needed:
                gaps.append(
                    f"{MODES[mode]}, it often answers unsure in place of {answer}, as validation "
                    f"patients were few: {counted}. A higher rate gives more answers."
                )
            gaps.append(
                f"{MODES[mode]}, the answer {answer} keeps the error rate only over all labels "
                f"together. Too few validation patients to promise it for {which} alone."
            )
        return gaps

    def _by_label(self, mode: str, truth: int) -> list[float]:
        """Return each label's limit, falling back on the shared one."""
        limits = [self._limit(mode, truth, label) for label in self._labels]
        shared = self._limit(mode, truth, ALL_LABELS)
        if -math.inf not in limits or shared == -math.inf:
            return limits
        # The shared limit's guarantee holds only if it applies to every label.
        return [shared if limit == -math.inf else min(limit, shared) for limit in limits]

    def _limit(self, mode: str, truth: int, label: str) -> float:
        group = self._group(mode, truth, label)
        limit = group["limits"][str(self.error_rate)] if group else None
        return -math.inf if limit is None else float(limit)

    def _group(self, mode: str, truth: int, label: str) -> Json:
        group: Json = self._calibrated.get(mode, {}).get(ANSWERS[truth], {}).get(label, {})
        return group
