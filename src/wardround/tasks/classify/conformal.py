"""Present, absent or unsure: federated conformal prediction (arXiv:2305.17564), from counts.

A finding's margin is how far its logit lies from the typical image's, towards the true answer.
An answer is wrong only if the margin is below a limit. Present and absent findings have limits of
their own, since "always absent" is nearly always right about a rare one.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from wardround.core.task import Json
from wardround.tasks.classify.options import ERROR_RATES
from wardround.tasks.classify.reports.report_reading import AFFIRMED, UNMENTIONED

ABSENT, PRESENT, UNSURE = 0, 1, 2
ANSWERS = ("absent", "present", "unsure")
IMAGE_ONLY, WITH_REPORT = "image_only", "with_report"
WAYS = {IMAGE_ONLY: "Without a report", WITH_REPORT: "With a report"}
#: Stands for all labels together. No label has an empty name.
ALL_LABELS = ""
#: The limits that sites count at.
GRID = np.r_[np.arange(-24, -8) / 2, np.arange(-20, 20) / 5, np.arange(8, 25) / 2]

_KEY = "answers"


def counts_under(way: str, truth: int, label: str, patients: int, wrong: Iterable[float]) -> Json:
    """One entry of a site's evidence: how many of its patients each limit would get wrong."""
    return {"group": [way, ANSWERS[truth], label], "patients": patients, "wrong": list(wrong)}


def as_evidence(entries: Iterable[Json]) -> Json:
    return {_KEY: list(entries)}


def choose_limits(evidence: Sequence[Json]) -> Json:
    """Under way, true answer and label: the patients, and a limit or None for each error rate."""
    groups: dict[tuple[str, ...], list[Json]] = {}
    for site in evidence:
        for entry in site.get(_KEY, ()):
            groups.setdefault(tuple(entry["group"]), []).append(entry)
    chosen: Json = {}
    for (way, truth, label), sites in groups.items():
        patients = sum(site["patients"] for site in sites)
        # The new patient may be any site's, so each site is charged one more error.
        risk = (np.sum([site["wrong"] for site in sites], 0) + len(sites)) / (patients + len(sites))
        limits = {str(rate): max(GRID[risk <= rate].tolist(), default=None) for rate in ERROR_RATES}
        group = {"patients": patients, "sites": len(sites), "limits": limits}
        chosen.setdefault(way, {}).setdefault(truth, {})[label] = group
    return {_KEY: chosen}


@dataclass(frozen=True)
class Rule:
    """Logits, with a row for each of the ways and a column for each label."""

    absent_below: Tensor
    present_above: Tensor

    def answers(
        self, logits: Tensor, has_report: Tensor, stances: Tensor, unfamiliar: Tensor
    ) -> Tensor:
        """Where the report is unclear, or says the opposite, the answer is unsure."""
        way, said = has_report.long(), stances * has_report[:, None]
        answers = torch.where((logits < self.absent_below[way]) & (said <= 0), ABSENT, UNSURE)
        may_be_present = (said == UNMENTIONED) | (said == AFFIRMED)
        answers = torch.where((logits > self.present_above[way]) & may_be_present, PRESENT, answers)
        return torch.where(unfamiliar[:, None], UNSURE, answers)


class Limits:
    """A calibration's limits at one error rate."""

    def __init__(self, calibration: Json, labels: Sequence[str], error_rate: float) -> None:
        self.error_rate = error_rate
        self._chosen, self._labels = calibration[_KEY], labels
        self.exist = bool(self._chosen)

    def rule(self, typical_logits: Tensor) -> Rule:
        """No answer goes against its probability. That can only make a wrong one unsure."""
        present, absent = (
            torch.tensor([self._by_label(way, truth) for way in WAYS])
            for truth in (PRESENT, ABSENT)
        )
        return Rule((typical_logits + present).clamp(max=0), (typical_logits - absent).clamp(min=0))

    def promise(self) -> str:
        return (
            f"The answers are for an error rate of {self.error_rate:.0%}, by federated conformal "
            "prediction. On average over patients like the training sites' validation patients, at "
            "most that share of a patient's present findings is called absent, and at most that "
            "share of the absent ones is called present. Coverage is the lower of the two shares "
            "that are right or unsure. It is promised for no single site, and for no other "
            "hospital."
        )

    def gaps(self, way: str) -> list[str]:
        """Where there were too few patients, in words."""
        if not any(self._group(way, n, ALL_LABELS).get("patients") for n in (PRESENT, ABSENT)):
            return [
                f"{WAYS[way]}, it always answers unsure. Too few validation patients were reported "
                "on, or none because of privacy.epsilon."
            ]
        gaps = []
        for truth, opposite in ((PRESENT, ABSENT), (ABSENT, PRESENT)):
            sharing = [name for name in self._labels if self._limit(way, truth, name) == -math.inf]
            if not sharing:
                continue
            group, answer = self._group(way, truth, ALL_LABELS), ANSWERS[opposite]
            patients = group.get("patients", 0)
            needed = round(group.get("sites", 1) * (1 / self.error_rate - 1))
            which = "any label" if len(sharing) == len(self._labels) else ", ".join(sharing)
            counted = (
                f"sites reported on {patients} with a finding {ANSWERS[truth]}, and this error "
                f"rate needs at least {needed}"
            )
            if self._limit(way, truth, ALL_LABELS) == -math.inf:
                gaps.append(
                    f"{WAYS[way]}, it never answers {answer} for {which}. Too few validation "
                    f"patients: {counted}."
                )
                continue
            if patients < 2 * needed:
                gaps.append(
                    f"{WAYS[way]}, it often answers unsure in place of {answer}, as validation "
                    f"patients were few: {counted}. A higher rate gives more answers."
                )
            gaps.append(
                f"{WAYS[way]}, the answer {answer} keeps the error rate only over all labels "
                f"together. Too few validation patients to promise it for {which} alone."
            )
        return gaps

    def _by_label(self, way: str, truth: int) -> list[float]:
        """While any label relies on the shared limit, it binds all, or it would not hold."""
        own = [self._limit(way, truth, label) for label in self._labels]
        shared = self._limit(way, truth, ALL_LABELS)
        if -math.inf not in own or shared == -math.inf:
            return own
        return [shared if limit == -math.inf else min(limit, shared) for limit in own]

    def _limit(self, way: str, truth: int, label: str) -> float:
        group = self._group(way, truth, label)
        limit = group["limits"][str(self.error_rate)] if group else None
        return -math.inf if limit is None else float(limit)

    def _group(self, way: str, truth: int, label: str) -> Json:
        group: Json = self._chosen.get(way, {}).get(ANSWERS[truth], {}).get(label, {})
        return group
