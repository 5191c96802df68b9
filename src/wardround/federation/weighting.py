"""Each site's share of the average: a pure function of the numbers that the sites report."""

from collections.abc import Iterable, Mapping

from wardround.federation.messages import TrainingReport


def site_weights(reports: Mapping[str, TrainingReport]) -> dict[str, float]:
    """FedAvg: in proportion to the cases held for training."""
    total = sum(report.cases for report in reports.values())
    return {site: report.cases / total for site, report in reports.items()}


def part_weights(
    reports: Mapping[str, TrainingReport], parts: Iterable[str]
) -> dict[str, dict[str, float]]:
    """Each part is averaged over the sites that trained it: unchanged copies would only slow it."""
    return {
        part: site_weights(
            {site: report for site, report in reports.items() if report.examples_by_part[part]}
        )
        for part in parts
    }
