"""Let a stored run keep the settings that it began with, when a release adds or changes a default.

A key that is newer than the run takes its field's default. So when you add a key, give it the
default that keeps the old behaviour, and put any better value into the recipes.
"""

import copy
from pathlib import Path

from wardround.core.errors import InputError
from wardround.core.progress import Progress
from wardround.core.study import Section, Study, differences
from wardround.core.study.sizing import Sizing
from wardround.core.task import Json


def defaults_of(study: Study) -> Json:
    """Return the values that the user did not set, by table, for a run to store."""
    return {
        name: table.model_dump(mode="json", exclude={"data", *study.stated.get(name, ())})
        for name, table in study.tables.items()
    }


def as_begun(study: Study, begun: Json, progress: Progress) -> Study:
    """Return the study with the defaults of a stored run. `begun` is as in its run.json."""
    kept = changed_defaults(study, begun)
    for name, values in kept.items():
        for key, then in values.items():
            now = getattr(study.tables[name], key)
            progress.warn(
                f"The study leaves out {name}.{key}, so the run keeps {then!r}, not {now!r}."
            )
    return study.with_values(kept)


def sizing_of(study: Study, begun: Json) -> Sizing | None:
    """Return what a stored run planned. One of another task has nothing to say of this study."""
    if begun.get("sizing") and begun["study"]["task"] == study.task:
        return Sizing.model_validate(begun["sizing"])
    return None


def changed_defaults(study: Study, begun: Json) -> dict[str, Json]:
    """By table, the run's value for each key that the study leaves to another default."""
    if (begun["study"]["task"], begun["study"]["recipe"]) != (study.task, study.recipe):
        return {}
    changed, today = {}, defaults_of(study)
    for name, stored in _stored_tables(study, begun["study"]).items():
        if "defaults" in begun:
            then = begun["defaults"].get(name, {})
        else:
            then = _unrecorded_defaults(study, name, stored)
        then = _added_keys(study.tables[name], stored) | then
        changed[name] = {k: then[k] for k, now in today[name].items() if then.get(k, now) != now}
    return changed


def require_same_study(folder: Path, settings: Json, study: Study) -> None:
    """Raise InputError if a run with these `settings` is not a run of this study."""
    then = copy.deepcopy(settings)
    for name, stored in _stored_tables(study, then).items():
        stored |= _added_keys(study.tables[name], stored)
    require_same(folder, then, study.settings(), "another study")


def require_same(folder: Path, then: Json, now: Json, what: str) -> None:
    if found := changes(then, now):
        raise InputError(
            f"{folder} holds a run of {what}: {'; '.join(found[:5])}. "
            "Choose another folder for --out."
        )


def changes(then: Json, now: Json) -> list[str]:
    return [_change(*difference) for difference in differences(then, now)]


def _change(key: str, old: object, new: object) -> str:
    if isinstance(old, dict) or isinstance(new, dict):
        return f"[{key}] has been {'removed' if old else 'added'}"
    return f"{key} was {old!r} and is now {new!r}"


def _stored_tables(study: Study, settings: Json) -> dict[str, Json]:
    tables = settings | {f"sites.{name}": site for name, site in settings["sites"].items()}
    return {name: tables[name] for name in study.tables if name in tables}


def _added_keys(table: Section, stored: Json) -> Json:
    """The table's keys that did not exist when it was stored, with their fields' defaults."""
    defaults = type(table).model_construct()
    return defaults.model_dump(mode="json", exclude={*stored, *table.idle_keys})


def _unrecorded_defaults(study: Study, name: str, stored: Json) -> Json:
    """Before 0.3.0, a run did not record which values were defaults, so treat them all as such.

    Privacy and the sites are too important for that guess. Encoders are left out too, because
    their names were stored without the folder or the owner on the hub.
    """
    guessed = stored.keys() - study.options.encoder_keys()
    return {key: stored[key] for key in guessed} if name in ("federation", study.task) else {}
