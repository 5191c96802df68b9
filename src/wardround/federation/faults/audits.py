"""Decide from the sites' audits which of them is faulty."""

import math
from collections.abc import Mapping
from statistics import median

from wardround.federation.replies import AuditReport

# Early, the model has not yet learnt a site's mistakes. Late, it is good enough to show them.
_SHARES_OF_THE_STUDY = (0.1, 0.3, 1.0)
# Below this skill at the other sites, the model knows too little to judge anyone by.
_LEAST_USUAL_SKILL = 0.15
_SHARE_OF_USUAL_SKILL = 0.3
_STANDARD_ERRORS = 4
# One site with such a skill is proof that the task can be learnt.
_GOOD_SKILL = 0.4


def is_audited(number: int, rounds: int) -> bool:
    """Round 1 is, because only then can a site take all of its own influence out of the model."""
    return number in {1, *(math.ceil(rounds * share) for share in _SHARES_OF_THE_STUDY)}


def suspects(reports: Mapping[str, AuditReport]) -> dict[str, str]:
    """Return a reason for each site that has found a fault, or that the model fits far worse."""
    skills = {site: report.skill for site, report in reports.items() if report.skill is not None}
    margins = {site: _STANDARD_ERRORS * (reports[site].error or 0) for site in skills}
    found = {}
    for site, skill in skills.items():
        others = [other for other in skills if other != site]
        usual = median([skills[other] for other in others] or [0])
        # If the model fits just one site, it has followed that site, and any of them may be wrong.
        best = max((skills[other] - margins[other] for other in others), default=0)
        if usual < _LEAST_USUAL_SKILL and best >= _GOOD_SKILL:
            usual = best
        can_judge = usual >= _LEAST_USUAL_SKILL
        if (fault := reports[site].fault) and (can_judge or skill < -margins[site]):
            found[site] = fault
        elif can_judge and skill < min(_SHARE_OF_USUAL_SKILL * usual, usual - margins[site]):
            found[site] = (
                f"the model fitted its data with a skill of {skill:.2f}, against {usual:.2f} "
                "elsewhere (0 is chance, and 1 is perfect)"
            )
    return found


def odd_ones_out(reports: Mapping[str, AuditReport]) -> dict[str, str]:
    """If most sites find the same fault, the model has learnt it from the few that do not."""
    faults = [report.fault for report in reports.values() if report.fault]
    if len(set(faults)) != 1 or 2 * len(faults) <= len(reports):
        return {}
    reason = f"the model followed it, and most other sites found of their own data that {faults[0]}"
    return {site: reason for site, report in reports.items() if not report.fault}
