"""Foresee what secure aggregation will not hide, from the study and from any data at hand."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from wardround.core.privacy.consent import OUTPUT
from wardround.core.study import FEWEST_TO_HIDE, Study
from wardround.core.task import SiteData, Survey, Task
from wardround.core.task_abilities import TaskWithOptionalParts
from wardround.imaging.label_names import plain_name


@dataclass(frozen=True)
class SiteFacts:
    """What a training site's data shows."""

    cases: int
    outputs: Sequence[str]
    trains_optional_parts: bool | None

    @classmethod
    def of(cls, study: Study, task: Task, name: str, data: SiteData, survey: Survey) -> Self:
        outputs = [label for label in survey.labels if label not in survey.untrained]
        return cls(len(data.patients("train")), outputs, _trains_parts(study, task, name, data))


@dataclass(frozen=True)
class Exposed:
    """A part or an output that too few sites train to hide it, or may."""

    #: As in `Plan.unhidden`.
    key: str
    #: The sites that train it, and those of which only their data can tell.
    trainers: Sequence[str]
    undecided: Sequence[str]
    #: How many sites must train it.
    needed: int

    @property
    def is_certain(self) -> bool:
        return len(self.sites) < self.needed

    @property
    def sites(self) -> list[str]:
        return sorted([*self.trainers, *self.undecided])


def exposed_parts(study: Study, task: Task, facts: Mapping[str, SiteFacts]) -> list[Exposed]:
    if not isinstance(task, TaskWithOptionalParts):
        return []
    trains = {
        name: facts[name].trains_optional_parts
        if name in facts
        else _trains_parts(study, task, name, None)
        for name in study.training_sites
    }
    keys = task.optional_parts(study.options).meanings
    return _exposed(study, dict.fromkeys(keys, trains), FEWEST_TO_HIDE)


def exposed_outputs(study: Study, task: Task, facts: Mapping[str, SiteFacts]) -> list[Exposed]:
    """Judge the outputs that the study lists or, if it lists none, those in the data at hand."""
    if task.outputs_key is None:
        return []
    names: dict[str, str] = {}
    found = (name for site in sorted(facts) for name in facts[site].outputs)
    for name in getattr(study.options, task.outputs_key) or found:
        names.setdefault(plain_name(name), name)
    at_site: dict[str, Collection[str]] = {
        site: set(map(plain_name, facts[site].outputs)) for site in facts
    }
    trains = {
        OUTPUT + name: {
            site: plain in at_site[site] if site in facts else None for site in study.training_sites
        }
        for plain, name in names.items()
    }
    return _exposed(study, trains, study.fewest_to_hide_an_output)


def _exposed(
    study: Study, trains: Mapping[str, Mapping[str, bool | None]], needed: int
) -> list[Exposed]:
    if not study.privacy.secure_aggregation:
        return []
    judged = (
        Exposed(
            key,
            [site for site, does in by_site.items() if does],
            [site for site, does in by_site.items() if does is None],
            needed,
        )
        for key, by_site in trains.items()
    )
    return [one for one in judged if one.sites and len(one.trainers) < needed]


def _trains_parts(study: Study, task: Task, name: str, data: SiteData | None) -> bool | None:
    if not isinstance(task, TaskWithOptionalParts):
        return None
    return task.trains_optional_parts(study.sites[name], data, study.privacy.min_patients)
