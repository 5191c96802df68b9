"""A site's scores of one or two models as they leave it, and as the coordinator takes them in.

The bootstrap draws stay at the site, since single patients' scores could be worked out from them.
Only their variances leave: each model's, and that of the two models' difference.
"""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from wardround.core.statistics.intervals import unbiased, variance_of_draws
from wardround.core.task import Json
from wardround.federation.replies import ArmReport, PairedScores
from wardround.workflows.comparison.contrasts import ArmScores

# Two patterns with a mean of 0 and a variance of 1, which are uncorrelated.
_COMMON, _APART = np.array([1.0, 1.0, -1.0, -1.0]), np.array([1.0, -1.0, 1.0, -1.0])


def paired_scores(arms: Mapping[str, Json], patients: int, trained: bool) -> PairedScores:
    """`arms` has each model's "metrics", "draws" and "counts", as `shareable` gives them."""
    draws = [{m: np.array(d, float) for m, d in arm["draws"].items()} for arm in arms.values()]
    reports = {
        name: ArmReport(
            metrics=arm["metrics"],
            variances={metric: variance_of_draws(drawn) for metric, drawn in own.items()},
            **arm.get("counts", {}),
        )
        for (name, arm), own in zip(arms.items(), draws, strict=True)
    }
    first, *others = draws
    of_difference = {
        m: variance_of_draws(first[m] - two[m]) for two in others for m in first if m in two
    }
    return PairedScores(
        patients=patients, trained=trained, arms=reports, difference_variances=of_difference
    )


def as_arm_scores(
    replies: Mapping[str, PairedScores], arms: Sequence[str], sites: Iterable[str]
) -> dict[str, list[ArmScores]]:
    """Return the scores in the shape that `contrasts` takes.

    It uses nothing of the draws but their variances, so four made-up ones with the same
    variances stand in for them.
    """
    by_arm: dict[str, Json] = {arm: {} for arm in arms}
    for site in sites:
        reports = replies[site].arms if site in replies else {}
        for arm in arms:
            scores: Json = {"metrics": {}, "draws": {}}
            if report := reports.get(arm):
                scores = {
                    "metrics": report.metrics,
                    "draws": {m: _stand_ins(replies[site], arms, arm, m) for m in report.metrics},
                    "counts": report.model_dump(include={"class_patients", "at_least"}),
                }
            by_arm[arm][site] = scores
    return {arm: [{None: by_site}] for arm, by_site in by_arm.items()}


def as_test_details(reply: PairedScores, arm: str) -> Json:
    """Return one model's part of a reply, shaped as a site's entry in a run's details.json."""
    report, count = reply.arms[arm], reply.patients
    variances = {metric: unbiased(variance, count) for metric, variance in report.variances.items()}
    counts = report.model_dump(include={"class_patients", "at_least"})
    return {"patients": count, "variances": variances} | counts


def _stand_ins(reply: PairedScores, arms: Sequence[str], arm: str, metric: str) -> list[float]:
    own = reply.arms[arm].variances.get(metric)
    if own is None:
        return [math.nan] * len(_COMMON)
    first = reply.arms[arms[0]].variances.get(metric) if arms[0] in reply.arms else None
    of_difference = reply.difference_variances.get(metric)
    correlation = 1.0 if arm == arms[0] else 0.0
    if arm != arms[0] and first and own and of_difference is not None:
        covariance = (first + own - of_difference) / 2
        correlation = min(1, max(-1, covariance / math.sqrt(first * own)))
    pattern = correlation * _COMMON + math.sqrt(1 - correlation**2) * _APART
    return list(math.sqrt(own) * pattern)
