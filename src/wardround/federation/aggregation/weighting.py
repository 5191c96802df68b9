"""Each site's share of the average: a pure function of the numbers that the sites report."""

import math
from collections.abc import Iterable, Mapping

from wardround.core.study import Federation
from wardround.federation.replies import TrainingReport


def site_weights(
    reports: Mapping[str, TrainingReport], rule: Federation, part: str | None = None
) -> dict[str, float]:
    """Weigh sites by their cases (FedAvg), or by a blend of cases and confidence (Fed-UQ-Avg).

    For a `part`, only the cases that trained it count, since unchanged copies would slow it down.
    """
    cases = {
        site: report.cases * (report.examples_by_part[part] / report.examples if part else 1)
        for site, report in reports.items()
    }
    total = sum(cases.values())
    shares = {site: count / total for site, count in cases.items() if count}
    if rule.weighting == "cases":
        return shares
    equal = rule.weighting == "equal-confidence"
    measured = {s: u for s in shares if (u := 0.0 if equal else reports[s].uncertainty) is not None}
    lowest = min(measured.values(), default=0)
    confidence = {site: math.exp((lowest - u) / rule.temperature) for site, u in measured.items()}
    # A site that measured no uncertainty keeps its share of cases. The others divide the rest.
    rest, all_confidence = sum(shares[site] for site in measured), sum(confidence.values())
    weights = shares | {
        site: (1 - rule.alpha) * shares[site] + rule.alpha * rest * value / all_confidence
        for site, value in confidence.items()
    }
    return _capped(weights, shares, rule.weight_cap) if rule.weight_cap else weights


def _capped(weights: dict[str, float], shares: Mapping[str, float], cap: float) -> dict[str, float]:
    """Hold each weight to `cap` times the site's share of cases. The others divide the rest."""
    fixed: dict[str, float] = {}
    while over := {
        site: cap * shares[site] for site in weights if weights[site] > cap * shares[site]
    }:
        fixed |= over
        free = sum(weight for site, weight in weights.items() if site not in fixed)
        weights = {
            s: fixed.get(s) or w * (1 - sum(fixed.values())) / free for s, w in weights.items()
        }
    return weights


def part_weights(
    reports: Mapping[str, TrainingReport], parts: Iterable[str], rule: Federation
) -> dict[str, dict[str, float]]:
    everyone = rule.average_over == "all-sites"
    return {part: site_weights(reports, rule, None if everyone else part) for part in parts}
