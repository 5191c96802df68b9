"""Keep scores from unlike inputs apart, such as those with reports and those without."""

from collections.abc import Collection, Iterable, Mapping

from wardround.core.figures import Measure
from wardround.core.task import Metrics, Task


def common_name(task: Task, metric: str) -> str:
    """Return the metric's twin that every site can give, or the metric itself if it has none."""
    name, slash, subgroup = metric.partition("/")
    twin = name + task.common_suffix
    return twin + slash + subgroup if twin in {*task.metrics, *task.class_metrics} else metric


def main_metric(task: Task) -> str:
    """The metric by which sites may be set side by side."""
    return common_name(task, next(iter(task.metrics)))


def in_common_order(task: Task, measures: Mapping[str, Measure]) -> dict[str, Measure]:
    """Put each metric's twin before it."""
    names = (name for metric in measures for name in (common_name(task, metric), metric))
    return {name: measures[name] for name in names if name in measures}


def without_repeats(task: Task, metrics: Metrics) -> Metrics:
    """Blank the figures that only repeat their twins, because the site lacks the further input."""
    pairs = {}
    for metric, value in metrics.items():
        name, slash, subgroup = metric.partition("/")
        twin = name + task.common_suffix + slash + subgroup
        if twin != metric and twin in metrics:
            pairs[metric] = value == metrics[twin]
    return metrics | dict.fromkeys(pairs) if all(pairs.values()) else metrics


def scored_by_all(sites: Iterable[str], arms: Iterable[Collection[str]]) -> list[str]:
    """Return the `sites` at which each arm has a score, so that all arms' means are of the same."""
    scoring = [arm for arm in arms if arm]
    return [site for site in sites if scoring and all(site in arm for arm in scoring)]
