"""Decide from the sites' audits which of them is faulty."""

import math
from collections.abc import Collection, Mapping
from statistics import median

from wardround.federation.replies import AuditReport

# Early, the model has not yet learnt a site's mistakes. Late, it is good enough to show them.
_SHARES_OF_THE_STUDY = (0.1, 0.3, 1.0)
# Below this skill at the other sites, the model knows too little to judge anyone by.
_LEAST_USUAL_SKILL = 0.15
_SHARE_OF_USUAL_SKILL = 0.3
# A model that learns wrong labels by heart need only confirm the doubt of round 1.
_SHARE_IF_MEMORISED = 0.7
_STANDARD_ERRORS = 4
# One site with such a skill is proof that the task can be learnt.
_GOOD_SKILL = 0.4


def is_audited(number: int, rounds: int) -> bool:
    """Round 1 is, because only then can a site take all of its own influence out of the model."""
    return number in {1, *(math.ceil(rounds * share) for share in _SHARES_OF_THE_STUDY)}


def suspects(
    reports: Mapping[str, AuditReport], doubted: Collection[str] = (), *, by_skill: bool = True
) -> dict[str, str]:
    """Return a reason for each site that has found a fault, or that the model fits far worse."""
    skills = {site: report.skill for site, report in reports.items() if report.skill is not None}
    margins = {site: _STANDARD_ERRORS * (reports[site].error or 0) for site in skills}
    found = {}
    for site, skill in skills.items():
        others = [other for other in skills if other != site]
        usual = median([skills[other] for other in others] or [0])
        # If the model fits just one site, it has followed that site, and any of them may be wrong.
        best = max((skills[other] - margins[other] for other in others), default=0)
        least_usual = max(_LEAST_USUAL_SKILL, reports[site].least_usual)
        if usual < least_usual and best >= max(_GOOD_SKILL, least_usual):
            usual = best
        is_memorised = site in doubted and reports[site].memorised
        share = _SHARE_IF_MEMORISED if is_memorised else _SHARE_OF_USUAL_SKILL
        margin = margins[site] / 2 if is_memorised else margins[site]
        is_far_below = skill < min(share * usual, usual - margin, reports[site].ceiling)
        if (fault := reports[site].fault) and (
            usual >= max(_LEAST_USUAL_SKILL, reports[site].fault_from) or skill < -margins[site]
        ):
            found[site] = fault
        elif by_skill and usual >= least_usual and is_far_below:
            found[site] = (
                f"the model fitted its data with a skill of {skill:.2f}, against {usual:.2f} "
                "elsewhere (0 is chance, and 1 is perfect)"
            )
    return found


def verdict(
    reports: Mapping[str, AuditReport],
    weights: Mapping[str, float],
    doubted: Collection[str] = (),
    *,
    by_skill: bool = True,
) -> dict[str, str]:
    """Return the faulty sites. The model follows a site that outweighs all others, right or wrong.

    So where such a site and some others disagree, the rest of the sites decide between them.
    Unless `by_skill`, a low skill alone is no verdict: in round 1, it may be another scanner's.
    """
    found = suspects(reports, doubted, by_skill=by_skill)
    largest = next((site for site, weight in weights.items() if weight > 0.5), None)
    others = [
        site for site, report in reports.items() if site != largest and report.skill is not None
    ]
    if largest is None or len(others) < 2:
        return found
    faults = {reports[site].fault for site in others}
    if len(faults) == 1 and None not in faults:
        return {
            largest: f"the model followed it, and every other site then found that {faults.pop()}"
        }
    disagreeing = found.keys() - {largest}
    if disagreeing and 2 * len(disagreeing) < len(others):
        found.pop(largest, None)
    return found
