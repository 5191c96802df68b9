"""What a report needs of a test beside its scores: their variances, and numbers of patients."""

from collections.abc import Mapping, Sequence, Set

from wardround.core.privacy.class_counts import class_counts
from wardround.core.privacy.min_patients import SubgroupFigure, without_small_groups
from wardround.core.statistics.intervals import Array, bootstrap, variance_of
from wardround.core.task import Json, Scores
from wardround.core.task_abilities import ReviewByClass


def draws_of(scores: Scores, patients: Sequence[str], minimum: int) -> dict[str, Array]:
    """Return the bootstrap draws of each figure that covers `minimum` patients."""
    shown = _shown(scores, minimum)
    if scores.review and shown and not scores.draws:
        figures = scores.metrics.items()
        sizes = {name: f.patients for name, f in figures if isinstance(f, SubgroupFigure)}
        decisive = scores.review.decisive_patients()
        scores.draws.update(bootstrap(scores.review.resample, patients, decisive, sizes))
    return {name: draws for name, draws in scores.draws.items() if name in shown}


def counts_of(scores: Scores, patients: Sequence[str], minimum: int) -> Json:
    """Return the "class_patients" that may be told, and the classes that have "at_least" those."""
    groups: Mapping[str, Set[str]] = {}
    if isinstance(scores.review, ReviewByClass):
        groups = scores.review.class_patients()
    scored = {name.partition("/")[2] for name in _shown(scores, minimum)}
    counts = {c: n for c, n in class_counts(groups, set(patients), minimum).items() if c in scored}
    return {
        "class_patients": {name: count.patients for name, count in counts.items()},
        "at_least": [name for name, count in counts.items() if not count.exact],
    }


def details_of(scores: Scores, patients: Sequence[str], minimum: int) -> Json:
    """Return the part of a site's entry in details.json that the tables of scores need."""
    count, draws = len(set(patients)), draws_of(scores, patients, minimum)
    variances = {name: variance_of(of_metric, count) for name, of_metric in draws.items()}
    return {"patients": count, "variances": variances} | counts_of(scores, patients, minimum)


def _shown(scores: Scores, minimum: int) -> set[str]:
    metrics = without_small_groups(scores.metrics, minimum)
    return {name for name, value in metrics.items() if value is not None}
