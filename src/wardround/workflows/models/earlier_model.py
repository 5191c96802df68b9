"""Start a study from the model of an earlier one."""

import json
from contextlib import suppress
from pathlib import Path

from wardround.core.errors import InputError
from wardround.core.parts import tensors_of
from wardround.core.progress import Progress
from wardround.core.registry import find_task
from wardround.core.study import Section, Study, differences
from wardround.core.task import Json, Learner
from wardround.imaging.label_names import plain_name
from wardround.workflows.models.model_folder import read_model, read_record, require_intact


def earlier_options(study: Study) -> Json:
    """Return the options of the study's earlier model. `carry_over` refuses an unfit model."""
    options = options_of_model(study.earlier_model, study) if study.earlier_model else None
    return options.model_dump(mode="json") if options else {}


def options_of_model(folder: Path, study: Study) -> Section | None:
    """Return a stored model's options, or None if they are not those of the study's task."""
    if (record := read_record(folder)).task == study.task:
        with suppress(ValueError):
            return type(study.options).model_validate(record.options)
    return None


def carry_over(study: Study, plan: Json, learner: Learner, progress: Progress) -> None:
    """Copy each tensor whose shape still fits. With other classes, only the last layer is new."""
    assert study.earlier_model is not None
    record, earlier = read_model(study.earlier_model)
    require_intact(study.earlier_model, record, earlier)
    cannot = f"The study cannot start from {study.earlier_model}"
    if record.task != study.task:
        raise InputError(f"{cannot}, which is a `{record.task}` model.")
    changed = [key for key, _, _ in differences(record.plan, plan)]
    _refuse_other_encoder(record.plan, plan, cannot)
    task, options = find_task(study.task), earlier_options(study)
    for option in task.kept_options:
        if option in options and options[option] != getattr(study.options, option):
            value = json.dumps(options[option])
            raise InputError(f"{cannot}, unless it sets {study.task}.{option} = {value} too.")
    if key := task.outputs_key:
        _refuse_moved_outputs(record.plan[key], plan[key], key, cannot)
    live = tensors_of(learner, "shared")
    fitting = [name for name in live if name in earlier and earlier[name].shape == live[name].shape]
    share = sum(live[name].numel() for name in fitting) / sum(t.numel() for t in live.values())
    if share < 0.5:
        raise InputError(
            f"{cannot}: only {share:.0%} of the weights fit. Give the study the recipe, options "
            "and classes that its model.json names."
        )
    for name in fitting:
        live[name].copy_(earlier[name])
    progress.say(f"{share:.0%} of the weights come from the model {record.sha256[:12]}.")
    if changed:
        progress.warn(f"Its plan differs in {', '.join(changed)}, which must be learnt anew.")


def _refuse_other_encoder(earlier: Json, now: Json, cannot: str) -> None:
    for key, then, today in differences(earlier, now):
        if not key.endswith("sha256"):
            continue
        if then is None:
            raise InputError(f"{cannot}, which lacks a pretrained encoder that this study uses.")
        if today is None:
            raise InputError(f"{cannot}, which needs a pretrained encoder that this study lacks.")
        raise InputError(f"{cannot}, which was trained on the features of another encoder.")


def _refuse_moved_outputs(earlier: list[str], now: list[str], key: str, cannot: str) -> None:
    """Refuse reordered outputs. With the same number of them, the last layer is copied as it is."""
    places = {plain_name(name): place for place, name in enumerate(earlier)}
    moved = any(places.get(plain_name(name), place) != place for place, name in enumerate(now))
    if moved and len(earlier) == len(now):
        raise InputError(
            f"{cannot}, whose {key} are in another order, so one would begin with another's "
            f"weights. In the study, keep the order of {key} = {earlier}."
        )
