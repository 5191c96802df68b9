"""Which privacy measures a study gets, and what they cannot be combined with."""

from collections.abc import Iterator
from dataclasses import replace

from wardround.core.errors import raise_problems
from wardround.core.study import FEWEST_TO_HIDE, Study
from wardround.core.task import Json, Task
from wardround.core.task_abilities import TaskWithPrivacyRules

_OR_UNMASKED = "or set privacy.secure_aggregation = false to let the coordinator see each update."


def settle_privacy(study: Study, task: Task, stated: Json) -> Study:
    """Apply the privacy defaults, and resolve their conflicts with the [federation] table.

    A conflicting key from a recipe is overridden. One that the user `stated` raises InputError.
    """
    privacy, federation = study.privacy, study.federation
    if "secure_aggregation" not in privacy.model_fields_set:
        enough = len(study.training_sites) >= FEWEST_TO_HIDE
        privacy = privacy.model_copy(update={"secure_aggregation": enough})
    if privacy.secure_aggregation:
        raise_problems(list(_masking_conflicts(study, stated)))
        federation = federation.model_copy(update={"compression": "fp32"})
    if privacy.epsilon:
        raise_problems(list(_epsilon_conflicts(study, task, stated)))
        if federation.weighting == "uncertainty":
            federation = federation.model_copy(update={"weighting": "cases"})
    return replace(study, privacy=privacy, federation=federation)


def _epsilon_conflicts(study: Study, task: Task, stated: Json) -> Iterator[str]:
    if task.private_defaults is None:
        yield f"the task '{study.task}' has no differential privacy. Remove privacy.epsilon."
        return
    if isinstance(task, TaskWithPrivacyRules):
        for fault in task.privacy_faults(study.options):
            yield f"with privacy.epsilon, {fault}"
    if study.compare_with_local:
        yield (
            "compare_with_local sends the scores of models without noise, which privacy.epsilon "
            "does not cover. Remove it: `compare --joined` gives each site its own answer."
        )
    if stated.get("weighting") == "uncertainty":
        yield (
            'federation.weighting = "uncertainty" needs a figure that privacy.epsilon withholds. '
            "Remove one of them."
        )


def _masking_conflicts(study: Study, stated: Json) -> Iterator[str]:
    trainers = len(study.training_sites)
    # Require a majority: any two majorities share a site, which refuses to unmask a second sum.
    fewest = max(FEWEST_TO_HIDE, trainers // 2 + 1)
    if trainers < FEWEST_TO_HIDE:
        yield (
            f"privacy.secure_aggregation needs {FEWEST_TO_HIDE} sites that train, and this study "
            f"has {trainers}. A sum of fewer hides nothing."
        )
    elif study.sites_needed < fewest:
        yield (
            f"with secure aggregation, federation.quorum must be at least {FEWEST_TO_HIDE}, and "
            f"more than half of the sites that train. Raise it to {fewest}, {_OR_UNMASKED}"
        )
    if stated.get("compression", "fp32") != "fp32":
        yield (
            "secure aggregation sends 32 bits for each number, which federation.compression cannot "
            f"shrink. Remove that key, {_OR_UNMASKED}"
        )
