"""Measure how well the shared model fits a site's data, also for a task without its own `audit`."""

import math
from collections.abc import Sequence

from wardround.core.faults import Agreement
from wardround.core.parts import Tensors, part_of
from wardround.core.task import SiteData, Split
from wardround.core.task_abilities import AuditingLearner
from wardround.federation.aggregation.updates import scale_of
from wardround.federation.messages import Weights
from wardround.federation.site.prepared import PreparedSite
from wardround.federation.study_state import GlobalModel

_CLEARLY_SOUND = 0.3
# An unknown task may just be hard at one site. So only a site that training has harmed is faulty.
_HARMFUL = -0.5


def without_own_update(
    site: PreparedSite, name: str, model: GlobalModel, update: Tensors, weights: Weights
) -> GlobalModel:
    """A model fits the labels that it has just been trained on, however wrong they are."""
    # What is left lies part of the way along a step. An error on any scale may swing widely there.
    if not isinstance(site.learner, AuditingLearner):
        return model
    tensors = dict(model.tensors)
    for key, _ in site.learner.model.named_parameters():
        if key in update and (weight := weights.get(part_of(key), {}).get(name)):
            tensors[key] = tensors[key] - update[key].float() * (weight * scale_of(update, key))
    return GlobalModel(tensors)


def agreement_at(site: PreparedSite, data: SiteData, outputs: Sequence[str]) -> Agreement | None:
    if isinstance(site.learner, AuditingLearner):
        return site.learner.audit(site.data, outputs)
    # Validation cases are few and quick to score. Only a poor fit is worth a closer look.
    if len(set(data.patients("val"))) >= site.min_patients:
        quick = _against_untrained(site, "val", data.patients("val"))
        if quick is None or quick.skill >= _CLEARLY_SOUND:
            return quick
    return _against_untrained(site, "train", data.patients("train"))


def _against_untrained(
    site: PreparedSite, split: Split, patients: Sequence[str]
) -> Agreement | None:
    """Skill is the share of the way from the untrained model's main metric to a perfect one."""
    task, untrained = site.learners.task, site.learners.untrained(site.plan)
    name, measure = next(iter(task.metrics.items()))
    untrained.model.eval()
    before, now = (
        m.score(site.data, split, task.calibrate([]), 1) for m in (untrained, site.learner)
    )
    start, reached = before.metrics.get(name), now.metrics.get(name)
    perfect = 0 if measure.lower_is_better else measure.at_most
    if start is None or reached is None or not 0 < abs(way := perfect - start) < math.inf:
        return None
    # The metric's spread over patients is not known, so take it to be as wide as the whole way.
    count = len(set(patients))
    return Agreement((reached - start) / way, 1 / math.sqrt(count), count, ceiling=_HARMFUL)
