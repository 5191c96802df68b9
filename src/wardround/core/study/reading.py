"""Read a study file. `--set` overrides the file, which overrides the recipe's defaults."""

import re
import tomllib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationError

from wardround.core.errors import InputError, raise_problems, suggest
from wardround.core.files import odd_space_hint, read_text
from wardround.core.privacy.rules import settle_privacy
from wardround.core.registry import find_task, task_names
from wardround.core.study import (
    STEPS_OR_EPOCHS,
    Compute,
    Federation,
    Privacy,
    Section,
    Study,
    StudyPath,
)

Overrides = Mapping[str, Any] | Sequence[str]

# A site's name is used as a folder name, so it must be valid on every operating system.
_SITE_NAME = re.compile(r"\w([\w .-]{0,62}\w)?")
_EVERY_RECIPE: dict[str, Any] = {"federation": {"weight_cap": 2.0, "faulty_sites": "set-aside"}}
_DEFAULT_RECIPE: dict[str, Any] = {"federation": {"prefer_last_round": True}}


def _as_list(value: object) -> object:
    return [value] if isinstance(value, str) else value


class _TopLevel(Section):
    task: str
    name: str = Field("", max_length=200)
    owner: str = Field("", max_length=200)
    recipe: str = "default"
    seed: int = 0
    start_from: StudyPath | None = None
    evaluate: Annotated[list[StudyPath], BeforeValidator(_as_list)] = Field([], max_length=2)
    compare_with_local: bool = False
    federation: dict[str, Any] = Field(default_factory=dict)
    privacy: dict[str, Any] = Field(default_factory=dict)
    compute: dict[str, Any] = Field(default_factory=dict)
    sites: dict[str, Any]


def read_study(
    path: Path,
    *overrides: Overrides,
    deployed: bool = False,
    here: Collection[str] = (),
    private: bool = True,
) -> Study:
    """Read and validate a study file. Raise InputError if anything in it is wrong.

    With `deployed`, the file's data folders are ignored, because each site gives its own. Only
    those of the sites in `here` are kept.
    With `private=False`, the [privacy] table is ignored and secure aggregation is off.
    """
    text = read_text(path)
    try:
        content = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Text needs straight quotes, and a path with "
            f"backslashes needs single ones.{odd_space_hint(text)}"
        ) from error
    for override in chain.from_iterable(map(_as_tables, overrides)):
        content = _merge(content, override)
    if not private:
        content["privacy"] = {"secure_aggregation": False}
    if deployed and isinstance(content.get("sites"), dict):
        tables = [name for name, table in content["sites"].items() if isinstance(table, dict)]
        content = _merge(
            content, {"sites": {name: {"data": name} for name in tables if name not in here}}
        )
    try:
        return _build(content, path.resolve().parent)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def parse_section[SectionT: Section](kind: type[SectionT], keys: Mapping[str, Any]) -> SectionT:
    """Validate options that were passed as arguments instead of in a study file."""
    try:
        return kind.model_validate(keys)
    except ValidationError as error:
        raise InputError(" ".join(_describe_faults(error, "", list(kind.model_fields)))) from error


def _as_tables(overrides: Overrides) -> list[dict[str, Any]]:
    pairs = overrides.items() if isinstance(overrides, Mapping) else map(_parse_pair, overrides)
    tables = []
    for key, value in pairs:
        try:
            table = tomllib.loads(f"{key} = 0")
        except tomllib.TOMLDecodeError as error:
            raise InputError(f"'{key}' is not a dotted key such as federation.rounds.") from error
        tables.append(_with_leaf(table, str(value) if isinstance(value, Path) else value))
    return tables


def _with_leaf(table: dict[str, Any], value: Any) -> dict[str, Any]:
    return {k: _with_leaf(v, value) if isinstance(v, dict) else value for k, v in table.items()}


def _parse_pair(pair: str) -> tuple[str, Any]:
    key, equals, text = pair.partition("=")
    if not equals:
        raise InputError(f"--set takes KEY=VALUE, such as federation.rounds=5, not '{pair}'.")
    try:
        return key, tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return key, text.strip()  # the shell strips the quotes from recipe="paper"


def _merge(base: Mapping[str, Any], override: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    if STEPS_OR_EPOCHS & override.keys():  # setting either one removes the other
        merged = {key: value for key, value in merged.items() if key not in STEPS_OR_EPOCHS}
    if override.get("algorithm") == "fedavg":
        merged.pop("mu", None)
    for key, value in override.items():
        both_tables = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = _merge(merged[key], value) if both_tables else value
    return merged


def _build(content: dict[str, Any], folder: Path) -> Study:
    name = content.get("task")
    if not isinstance(name, str):
        raise InputError(
            f'the first line should be task = "NAME". Tasks: {", ".join(task_names())}.'
        )
    task = find_task(name)
    problems: list[str] = []

    def parse[SectionT: Section](
        kind: type[SectionT], table: Any, where: str, *also_known: str
    ) -> SectionT:
        try:
            return kind.model_validate(table, context={"folder": folder})
        except ValidationError as error:
            problems.extend(_describe_faults(error, where, [*kind.model_fields, *also_known]))
            return kind.model_construct()

    top = parse(_TopLevel, {k: v for k, v in content.items() if k != name}, "", name)
    raise_problems(problems)
    if top.recipe not in task.recipes:
        raise InputError(f"there is no recipe '{top.recipe}'. {suggest(top.recipe, task.recipes)}")
    private_defaults = task.private_defaults if "epsilon" in top.privacy else None
    common = _merge(_EVERY_RECIPE, _DEFAULT_RECIPE if top.recipe == "default" else {})
    tables = reduce(_merge, (common, private_defaults or {}, task.recipes[top.recipe], content))
    study = Study(
        task=name,
        recipe=top.recipe,
        seed=top.seed,
        name=top.name.strip(),
        owner=top.owner.strip(),
        sizable=top.recipe == "default",
        earlier_model=top.start_from,
        evaluated=tuple(top.evaluate),
        compare_with_local=top.compare_with_local,
        federation=parse(Federation, tables.get("federation", {}), "federation"),
        privacy=parse(Privacy, tables.get("privacy", {}), "privacy"),
        compute=parse(Compute, tables.get("compute", {}), "compute"),
        options=parse(task.options, tables.get(name, {}), name),
        # Sorted by name, so that the order of the file's tables cannot change floating-point sums.
        sites={
            site: parse(task.site_options, table, f"sites.{site}")
            for site, table in sorted(top.sites.items())
        },
    )
    raise_problems(problems)
    written = content | {f"sites.{site}": table for site, table in top.sites.items()}
    study = replace(study, stated={table: set(written.get(table, ())) for table in study.tables})
    _check_sites(study)
    return settle_privacy(study, task, top.federation)


def _right_place(key: str, table: str) -> str:
    """In TOML, a line that is added to the end of a file falls into its last table."""
    if table and key in ("start_from", "evaluate", "compare_with_local"):
        return "Move it to the top of the file, above every [table]."
    return "Move it under this site's [sites.NAME]." if key == "consent" else ""


def _describe_faults(error: ValidationError, where: str, known: Sequence[str]) -> list[str]:
    faults = []
    for fault in error.errors():
        key = ".".join(str(part) for part in (where, *fault["loc"]) if part != "")
        if fault["type"] == "extra_forbidden":
            name = str(fault["loc"][-1])
            hint = _right_place(name, where) or suggest(name, known)
            faults.append(f"unknown key '{key}'. {hint}")
        elif fault["type"] == "missing":
            faults.append(f"'{key}' is missing.")
        elif fault["type"] == "value_error":
            faults.append(f"{key}: {fault['ctx']['error']}.")
        elif fault["type"] in ("model_type", "dict_type"):
            faults.append(f"{key} should be a table, with its keys under the line [{key}].")
        else:
            faults.append(f"{key}: {fault['msg']}, found {fault['input']!r}.")
    return faults


def _check_sites(study: Study) -> None:
    problems = [
        f"the site name '{name}' may hold up to 64 letters, digits, spaces and . _ -"
        for name in study.sites
        if not _SITE_NAME.fullmatch(name)
    ]
    if len({name.casefold() for name in study.sites}) < len(study.sites):
        problems.append("two site names differ only in letter case.")
    trainers = len(study.training_sites)
    if study.evaluated and study.compare_with_local:
        problems.append("`evaluate` trains nothing, so it does not go with compare_with_local.")
    if trainers == 0 and not (study.evaluated and study.sites):
        problems.append('no site trains. Add a [sites.NAME] table whose role is not "external".')
    elif (study.federation.quorum or 0) > trainers:
        problems.append(f"federation.quorum is more than the {trainers} sites that train.")
    for name, site in study.sites.items():
        problems += [
            f"the external site '{name}' has the same data folder as '{other}', which trains."
            for other in study.training_sites
            if site.role == "external" and site.shares_cases_with(study.sites[other])
        ]
    raise_problems(problems)
