"""Each site's share of the average: a pure function of the numbers that the sites report."""

import math
from collections.abc import Iterable, Mapping
from statistics import fmean

from wardround.core.study import Federation
from wardround.federation.messages import TrainingReport


def site_weights(reports: Mapping[str, TrainingReport], rule: Federation) -> dict[str, float]:
    """FedAvg's share of the cases or, for Fed-UQ-Avg, a blend of it with the site's confidence."""
    total = sum(report.cases for report in reports.values())
    by_cases = {site: report.cases / total for site, report in reports.items()}
    confidence = _confidence(reports, rule)
    if not confidence:
        return by_cases
    return {s: (1 - rule.alpha) * by_cases[s] + rule.alpha * confidence[s] for s in reports}


def _confidence(reports: Mapping[str, TrainingReport], rule: Federation) -> dict[str, float]:
    if rule.weighting == "equal-confidence":
        return {site: 1 / len(reports) for site in reports}
    measured = {
        s: report.uncertainty for s, report in reports.items() if report.uncertainty is not None
    }
    if rule.weighting == "cases" or not measured:
        return {}
    lowest = min(measured.values())
    scores = {
        site: math.exp((lowest - value) / rule.temperature) for site, value in measured.items()
    }
    # "Not measured" is not "certain": such a site gets an equal share.
    typical = fmean(scores.values())
    return {site: scores.get(site, typical) / typical / len(reports) for site in reports}


def part_weights(
    reports: Mapping[str, TrainingReport], parts: Iterable[str], rule: Federation
) -> dict[str, dict[str, float]]:
    """By default a part is averaged over the sites that trained it: copies would only slow it."""

    def counted(part: str) -> dict[str, TrainingReport]:
        everyone = rule.average_over == "all-sites"
        return {
            s: report for s, report in reports.items() if everyone or report.examples_by_part[part]
        }

    return {part: site_weights(counted(part), rule) for part in parts}
