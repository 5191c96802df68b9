"""Collect each site's metrics, and average them over sites."""

from collections.abc import Mapping, Sequence
from statistics import fmean

from wardround.core.task import Json, Metrics, Task


def metrics_by_site(task: Task, scores: Mapping[str, Metrics], averaged: Sequence[str]) -> Json:
    """Build the content of metrics.json. A missing value is None, and is left out of the mean."""
    names = dict.fromkeys([*task.metrics, *(name for site in scores.values() for name in site)])
    mean = mean_metrics([scores[site] for site in averaged])
    sites = {site: {name: metrics.get(name) for name in names} for site, metrics in scores.items()}
    return {"sites": sites, "mean": {name: mean.get(name) for name in names}}


def mean_metrics(each: Sequence[Metrics]) -> Metrics:
    """Average each metric over the entries that have a value for it."""
    means: Metrics = {}
    for name in dict.fromkeys(name for metrics in each for name in metrics):
        values = [value for metrics in each if (value := metrics.get(name)) is not None]
        means[name] = fmean(values) if values else None
    return means
