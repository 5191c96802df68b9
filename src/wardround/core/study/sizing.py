"""Plan a study's schedule and its model's size from the sites' counts and their devices."""

from collections.abc import Mapping
from dataclasses import replace

from pydantic import BaseModel, ConfigDict

from wardround.core.errors import InputError, WardroundError, raise_problems
from wardround.core.study import STEPS_OR_EPOCHS, Federation, Study
from wardround.core.study.reading import parse_section
from wardround.core.study.size import StudySize
from wardround.core.task import Json, Task
from wardround.core.task_abilities import SizingTask, TaskWithPrivacyRules

SCHEDULE_KEYS = {"rounds", "validate_every", *STEPS_OR_EPOCHS}
# Beside the task's own options, a plan sets only these. None of them can weaken a guarantee.
_PLANNABLE = {
    "federation": SCHEDULE_KEYS,
    "privacy": {"clip_norm", "patients_per_step", "cases_per_patient"},
}
# These shape the training and not the model, so an earlier model does not hand them down.
_TRAINING_OPTIONS = {"batch_size", "learning_rate"}


class Sizing(BaseModel):
    """The planned values, and all that they follow from. Each site works them out again."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    cases: dict[str, int]
    on_gpu: bool
    #: The options that the model in `start_from` decides.
    inherited: Json = {}
    #: In the shape of a study file. It has no key that the user has set.
    values: dict[str, Json] = {}


def plan_sizing(
    study: Study, task: Task, cases: Mapping[str, int], on_gpu: bool, earlier_options: Json
) -> Sizing | None:
    """Return what the task plans for these sites, or None if the recipe's values hold.

    `earlier_options` are those of the model in `start_from`, if there is one.
    """
    if not (study.sizable and isinstance(task, SizingTask)):
        return None
    stated = set(study.stated.get(study.task, ()))
    size = StudySize(dict(cases), on_gpu, study.privacy.epsilon, stated)
    planned = task.sized_for(study.options, size)
    handed_down = planned.get(study.task, {}).keys() - stated - _TRAINING_OPTIONS
    inherited = {key: earlier_options[key] for key in sorted(handed_down & earlier_options.keys())}
    if inherited:
        options = study.with_values({study.task: inherited}).options
        planned = task.sized_for(options, replace(size, fixed=stated | inherited.keys()))
        planned = planned | {study.task: planned.get(study.task, {}) | inherited}
    values = _left_to_plan(study, _completed(study, planned))
    _require_valid(study, values)
    if study.privacy.epsilon and isinstance(task, TaskWithPrivacyRules):
        faults = task.privacy_faults(study.with_values(values).options)
        raise_problems([f"With privacy.epsilon and this start_from, {fault}" for fault in faults])
    return Sizing(cases=dict(cases), on_gpu=on_gpu, inherited=inherited, values=values)


def sized(study: Study, sizing: Sizing | None) -> Study:
    """Return the study with the planned values. One that the user has set still wins."""
    return study.with_values(_left_to_plan(study, sizing.values)) if sizing else study


def _completed(study: Study, planned: Json) -> dict[str, Json]:
    for table, values in planned.items():
        if table != study.task and (keys := values.keys() - _PLANNABLE.get(table, set())):
            raise WardroundError(f"The task's `sized_for` may not set {table}.{min(keys)}.")
    federation = planned.get("federation", {})
    if STEPS_OR_EPOCHS & federation.keys():  # setting either one removes the other
        federation = federation | dict.fromkeys(STEPS_OR_EPOCHS - federation.keys())
    # Rounds that the user has set are run in full. With noise, there is no validation to go by.
    is_planned = "rounds" in federation and "rounds" not in study.stated.get("federation", ())
    if is_planned and not study.privacy.epsilon:
        federation = federation | {"stop_early": True}
    return planned | {"federation": federation}


def _left_to_plan(study: Study, planned: Mapping[str, Json]) -> dict[str, Json]:
    left = {}
    for table, values in planned.items():
        taken = {*study.stated.get(table, ()), *study.tables[table].idle_keys}
        if table == "federation" and taken & STEPS_OR_EPOCHS:
            taken |= STEPS_OR_EPOCHS
        left[table] = {key: value for key, value in values.items() if key not in taken}
    return {table: values for table, values in left.items() if values}


def _require_valid(study: Study, values: Mapping[str, Json]) -> None:
    options = study.options.model_dump(exclude_unset=True) | values.get(study.task, {})
    try:
        parse_section(Federation, values.get("federation", {}))
        parse_section(type(study.options), options)
    except InputError as error:
        raise InputError(
            f"The study's settings do not go with those planned for its size, {values}: {error} "
            "A value in the study file replaces a planned one."
        ) from error
