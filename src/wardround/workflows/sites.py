"""Read sites' data and find all that is wrong with it, for `check` and before round 1."""

import difflib
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import cast

from wardround.core.cache import Cache
from wardround.core.errors import InputError, Remarks, raise_problems, some_of, suggest
from wardround.core.progress import Progress
from wardround.core.seeds import digest
from wardround.core.splits import GUESSED
from wardround.core.study import Study
from wardround.core.task import SPLITS, SiteData, Split, Survey, Surveyed, Task
from wardround.imaging.names import lacking, plain_name

_COMPARED_AT_ONCE = 1024


@dataclass
class SiteCheck:
    """What was found at one site. It names files, and is for the site's own operator."""

    name: str
    trains: bool
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    #: By split. Empty if the data could not be read at all.
    patients: dict[Split, int] = field(default_factory=dict)
    cases: dict[Split, int] = field(default_factory=dict)
    #: As in `Survey`.
    labels: Mapping[str, Mapping[Split, int]] = field(default_factory=dict)
    lacking: Sequence[str] = ()
    facts: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    contact_sheet: Path | None = None


Use = Callable[[SiteCheck, SiteData, Survey], None]


def read_sites(
    study: Study, task: Task, progress: Progress, names: Sequence[str] | None = None
) -> dict[str, SiteData]:
    """The data of all sites, or of those named. Raises the problems of all of them at once."""
    sites = {}

    def keep(check: SiteCheck, data: SiteData, survey: Survey) -> None:
        sites[check.name] = data
        counts = ", ".join(f"{count} {split}" for split, count in check.cases.items())
        progress.about(check.name).say(
            f"{counts} cases, of {sum(check.patients.values())} patients"
        )
        for note in check.notes:
            progress.about(check.name).warn(note)

    raise_problems(problems_of(check_sites(study, task, names, progress, keep)))
    return sites


def problems_of(checks: Sequence[SiteCheck]) -> list[str]:
    return [f"Site '{check.name}': {problem}" for check in checks for problem in check.problems]


def check_sites(
    study: Study, task: Task, names: Sequence[str] | None, progress: Progress, use: Use
) -> list[SiteCheck]:
    """`use` is given each site that could be read. Unless it keeps them, one is held at a time."""
    for name in names or ():
        if name not in study.sites:
            raise InputError(f"The study has no site '{name}'. {suggest(name, study.sites)}")
    with Cache() as seen:
        checks = [
            _check_site(name, study, task, seen, progress.about(name), use)
            for name in dict.fromkeys(names or study.sites)
        ]
    # One site alone cannot know what the others label.
    if len(checks) == len(study.sites) > 1:
        _compare_classes(checks)
    return checks


def _check_site(
    name: str, study: Study, task: Task, seen: Cache, progress: Progress, use: Use
) -> SiteCheck:
    check = SiteCheck(name, study.sites[name].role == "train")
    try:
        data = task.read_site(study.options, study.sites[name], progress)
    except InputError as error:
        check.problems += error.problems
        if error.usable is None:
            return check
        data = cast(SiteData, error.usable)
    survey = data.survey() if isinstance(data, Surveyed) else Survey()
    check.labels, check.lacking, check.facts = survey.labels, survey.lacking, survey.facts
    check.notes += data.notes
    _count(check, data, study.privacy.min_patients)
    if check.trains and study.privacy.epsilon and not study.privacy.one_file_per_patient:
        _require_ids(check, data)
    _compare_cases(check, data, survey, seen)
    use(check, data, survey)
    return check


def _count(check: SiteCheck, data: SiteData, minimum: int) -> None:
    for split in SPLITS if check.trains else SPLITS[-1:]:
        patients = data.patients(split)
        check.cases[split], check.patients[split] = len(patients), len(set(patients))
    if check.problems:  # the counts may be short only for that reason
        return
    # An update made from one patient is a statement about that patient.
    if check.trains and check.patients["train"] < min(2, minimum):
        found = "only one patient" if check.patients["train"] else "no case"
        check.problems.append(
            f"the training split has {found}. Add patients, give their ids and splits in "
            'cases.csv, or make the site role = "external".'
        )
    elif few := [f"{split} ({n})" for split, n in check.patients.items() if n < minimum]:
        check.notes.append(
            f"Fewer than {minimum} patients (privacy.min_patients), so no figure is reported for: "
            f"{', '.join(few)}."
        )


def _require_ids(check: SiteCheck, data: SiteData) -> None:
    if unnamed := sum(patient.endswith(GUESSED) for patient in data.patients("train")):
        check.problems.append(
            f"privacy.epsilon is a promise to each patient, but the patient's id is missing for "
            f"{unnamed} of the training cases. Give ids in cases.csv or with patient_pattern. Only "
            "if no patient has several files, set privacy.one_file_per_patient = true."
        )


def _compare_cases(check: SiteCheck, data: SiteData, survey: Survey, seen: Cache) -> None:
    """What one site trains on, another must not be scored on."""
    remarks, harmless = Remarks(), []
    for (name, split), (site, other, its_split) in _met_before(check.name, survey.contents, seen):
        if its_split == split:
            harmless.append(f"{name} ({site})")
        else:
            check.problems.append(
                f"{name} ({split}) is a copy of {other} ({its_split}) at the site '{site}'. "
                "Remove one."
            )
    remarks.count(harmless, "Cases that another site has too, in the same split")
    # Only a note: hospitals number their patients independently.
    ids = ((f"id/{p}", p, split) for split in check.cases for p in sorted({*data.patients(split)}))
    shared = [
        f"{patient} ({split}; {its_split} at {site})"
        for (patient, split), (site, _, its_split) in _met_before(check.name, ids, seen)
        if its_split != split
    ]
    remarks.count(shared, "Patients who may leak, as another site has their id in another split")
    check.notes += remarks.notes


def _met_before(
    site: str, entries: Iterable[tuple[str, str, Split]], seen: Cache
) -> Iterator[tuple[tuple[str, Split], list[str]]]:
    """Each name and split whose key an earlier site had, with that site, name and split."""
    keyed = ((digest(key), name, split) for key, name, split in entries)
    while batch := list(islice(keyed, _COMPARED_AT_ONCE)):
        for key, name, split in batch:
            if key in seen and (earlier := json.loads(seen[key]))[0] != site:
                yield (name, split), earlier
        seen.store({key: json.dumps([site, *rest]).encode() for key, *rest in batch})


def _compare_classes(checks: Sequence[SiteCheck]) -> None:
    trainers = [check for check in checks if check.trains]
    trained = list({plain_name(n): n for check in trainers for n in check.labels}.values())
    for check in (check for check in checks if check.labels):
        own = list(check.labels)
        for name in dict.fromkeys([*lacking(trained, own), *check.lacking]):
            alike = difflib.get_close_matches(name, lacking(own, [name]), n=1, cutoff=0.8)
            hint = f" If '{alike[0]}' is the same, spell them alike." if alike else ""
            check.notes.append(
                f"'{name}' is not labelled here, so it is neither trained nor scored here.{hint}"
            )
        if not check.trains and all(t.labels for t in trainers):
            if (unknown := lacking(own, trained)) == own:
                check.problems.append(
                    f"The data labels none of these: {', '.join(trained)}. Give its classes, "
                    f"{some_of(own)}, the names that the training sites use."
                )
            elif unknown:
                check.notes.append(f"Not scored, as no site trains them: {', '.join(unknown)}.")
    if trained and all(check.labels for check in trainers):
        trainers[0].problems += [
            f"The study asks for '{name}', which no training site labels. {suggest(name, trained)}"
            for name in lacking(trainers[0].lacking, trained)
        ]
