"""A model's test scores with their intervals, as the pages, the card and the terminal show them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean

from wardround.core.figures import Measure
from wardround.core.statistics.intervals import half_width, wilson_ends
from wardround.core.statistics.like_with_like import in_common_order, main_metric, without_repeats
from wardround.core.statistics.site_means import mean_metrics
from wardround.core.task import Json, Metrics, Task
from wardround.report.tables import MEAN, MEAN_OF_ALL, Cell, Ends, count_cell, figure_cell


@dataclass(frozen=True)
class Results:
    task: Task
    #: Whether each site is external, with the training sites first.
    external: Mapping[str, bool]
    #: As in metrics.json and details.json, by site.
    metrics: Mapping[str, Metrics]
    details: Mapping[str, Json]
    #: The model's, if it is at hand.
    calibration: Json | None = None

    @cached_property
    def scores(self) -> dict[str, Metrics]:
        """Each site's metrics, without those that only repeat another there."""
        return {site: without_repeats(self.task, self.metrics[site]) for site in self.external}

    @cached_property
    def groups(self) -> dict[str, list[str]]:
        return site_groups(self.external)

    @cached_property
    def classes(self) -> list[str]:
        names = (name.partition("/") for scores in self.scores.values() for name in scores)
        return list(dict.fromkeys(c for m, _, c in names if c and m in self.task.class_metrics))

    def shown(
        self, measures: Mapping[str, Measure], endings: Sequence[str] = ("",)
    ) -> dict[str, Measure]:
        """Return the measures that get a column. `endings` are such as "/CLASS"."""
        return {
            name: measure
            for name, measure in in_common_order(self.task, measures).items()
            if not measure.optional or any(self.scored(self.external, name + e) for e in endings)
        }

    def scored(self, sites: Iterable[str], metric: str) -> dict[str, float]:
        # A run of an earlier release lacks the metrics that were added since.
        return {s: value for s in sites if (value := self.scores[s].get(metric)) is not None}

    def mean(self, sites: Iterable[str]) -> Metrics:
        return mean_metrics([self.scores[site] for site in sites])

    def cell(self, sites: Sequence[str], metric: str, measure: Measure) -> Cell:
        """Return the metric's mean over those `sites` that have it, with its interval."""
        if not (scored := self.scored(sites, metric)):
            return figure_cell(None, measure)
        value = fmean(scored.values())
        cell = figure_cell(value, measure, self._ends(value, [*scored], metric, measure))
        return with_sites(cell, len(scored), len(sites))

    def patients(self, sites: Iterable[str]) -> Cell:
        return count_cell(sum(self.details.get(s, {}).get("patients", 0) for s in sites) or None)

    def class_patients(self, sites: Iterable[str], name: str) -> Cell:
        main = f"{main_class_metric(self.task)}/{name}"
        told = [site for site in sites if self._count(site, name) or self.scored([site], main)]
        return class_count_cell([self.details.get(site, {}) for site in told], name)

    def _count(self, site: str, name: str) -> int:
        return int(self.details.get(site, {}).get("class_patients", {}).get(name, 0))

    def _ends(
        self, value: float, sites: Sequence[str], metric: str, measure: Measure
    ) -> Ends | None:
        if not all(site in self.details for site in sites):
            return None
        details = [self.details[site] for site in sites]
        width = half_width((one["variances"].get(metric), one["patients"]) for one in details)
        if width is None:
            return None
        if not measure.is_share:
            return bounded_ends(value, width / len(sites), measure)
        counts = [self._count(site, metric.partition("/")[2]) for site in sites]
        known = measure.among_class and all(counts)
        size = len(sites) ** 2 / sum(1 / count for count in counts) if known else 0
        return wilson_ends(value, width / len(sites), size)


def site_groups(external: Mapping[str, bool]) -> dict[str, list[str]]:
    """Return a table's rows with the sites of each: the mean, if of several, and then each site."""
    trainers = [site for site in external if not external[site]]
    averaged = trainers or list(external)
    # The leading space keeps the mean's key apart from any site's name.
    mean = {f" {MEAN if trainers else MEAN_OF_ALL}": averaged} if len(averaged) > 1 else {}
    return mean | {site: [site] for site in external}


def main_class_metric(task: Task) -> str:
    return next(iter(in_common_order(task, task.class_metrics)), main_metric(task))


def bounded_ends(value: float, width: float, measure: Measure) -> Ends:
    return max(0, value - width), min(measure.at_most, value + width)


def with_sites(cell: Cell, scored: int, sites: int) -> Cell:
    """Say in a mean's cell if it is not of all of its row's sites."""
    if scored == sites:
        return cell
    return replace(cell, note=f"{scored} of {sites} sites", values={**cell.values, "sites": scored})


def class_count_cell(details: Sequence[Json], name: str) -> Cell:
    """Add up the sites' patients with the class. A count that is withheld makes it a bound."""
    counts = [one.get("class_patients", {}).get(name, 0) for one in details]
    exact = all(counts) and not any(name in one["at_least"] for one in details)
    return count_cell(sum(counts) or None, exact=exact)
