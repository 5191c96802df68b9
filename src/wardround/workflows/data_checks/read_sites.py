"""Read sites' data and find all that is wrong with it, for `check` and before round 1."""

from collections.abc import Callable, Sequence
from typing import Any, cast

from wardround.core.cache import Cache
from wardround.core.cases import SplitCases
from wardround.core.cases.patient_ids import count_patients, is_guessed
from wardround.core.errors import InputError, raise_problems, suggest
from wardround.core.progress import Progress, Silent
from wardround.core.study import Study
from wardround.core.study.outputs import unlisted_key
from wardround.core.task import SPLITS, SiteData, Survey, Task
from wardround.core.task_abilities import SelfCheckingData, SurveyedData
from wardround.workflows.data_checks.across_sites import (
    SharedCases,
    compare_classes,
    refuse_stray_names,
)
from wardround.workflows.data_checks.site_check import SiteCheck
from wardround.workflows.models.lineage import Lineage

Use = Callable[[SiteCheck, SiteData, Survey], None]


def read_sites(
    study: Study,
    task: Task,
    progress: Progress,
    names: Sequence[str] | None = None,
    *,
    lineage: Lineage | None = None,
    planned: bool = False,
) -> dict[str, SiteData]:
    """Return the data of all sites, or of those named. One InputError lists all their problems.

    In a run that is already `planned`, the model's outputs are fixed and need no agreement.
    """
    sites: dict[str, SiteData] = {}

    def keep(check: SiteCheck, data: SiteData, survey: Survey) -> None:
        sites[check.name] = data
        counts = ", ".join(f"{count} {split}" for split, count in check.cases.items())
        patients = sum(check.patients.values())
        progress.about(check.name).say(f"{counts} cases, of {patients} patients")

    checks = check_sites(study, task, names, progress, keep, lineage=lineage, planned=planned)
    for check in checks:
        for note in check.notes:
            progress.about(check.name).warn(note)
        if check.left_out and isinstance(data := sites[check.name], SplitCases):
            sites[check.name] = data.where([c.sha256 not in check.left_out for c in data.cases])
    raise_problems(problems_of(checks))
    return sites


def problems_of(checks: Sequence[SiteCheck]) -> list[str]:
    return [f"Site '{check.name}': {problem}" for check in checks for problem in check.problems]


def require_sites(study: Study, names: Sequence[str]) -> None:
    for name in names:
        if name not in study.sites:
            raise InputError(f"The study has no site '{name}'. {suggest(name, study.sites)}")


def check_sites(
    study: Study,
    task: Task,
    names: Sequence[str] | None,
    progress: Progress,
    use: Use,
    *,
    lineage: Lineage | None = None,
    planned: bool = False,
) -> list[SiteCheck]:
    """Check the sites in turn, and pass each readable one to `use`, which may keep its data."""
    require_sites(study, names or ())
    lineage = lineage or Lineage.before(study)
    with Cache() as seen:
        shared = SharedCases(seen)
        checks = [
            _check_site(name, study, task, lineage, shared, progress.about(name), use)
            for name in dict.fromkeys(names or study.sites)
        ]
    shared.settle({check.name: check for check in checks})
    # One site alone cannot know what the others label.
    if len(checks) == len(study.sites) > 1 and not study.evaluated:
        compare_classes(checks)
        if not planned and (key := unlisted_key(study, task)):
            refuse_stray_names(checks, study, key)
    return checks


def _check_site(
    name: str,
    study: Study,
    task: Task,
    lineage: Lineage,
    shared: SharedCases,
    progress: Progress,
    use: Use,
) -> SiteCheck:
    site = study.sites[name]
    check = SiteCheck(name, site.role == "train")
    trained_earlier = not check.trains and _trained_without_record(name, study, task, lineage)
    if trained_earlier:
        lineage.recognised.add(name)
        site = site.model_copy(update={"role": "train"})
        check.notes.append("It trained an earlier model, so only its test split is scored.")
    try:
        data = task.read_site(study.options, site, progress)
    except InputError as error:
        check.problems += error.problems
        if error.usable is None:
            return check
        data = cast(SiteData, error.usable)
    if isinstance(data, SplitCases):
        data = _unseen_by_ancestors(check, data.only("test") if trained_earlier else data, lineage)
    survey = data.survey() if isinstance(data, SurveyedData) else Survey()
    check.labels, check.lacking, check.facts = survey.labels, survey.lacking, survey.facts
    check.notes += data.notes
    if isinstance(data, SelfCheckingData) and (fault := data.fault()):
        if study.federation.faulty_sites == "keep":
            check.notes.append(fault.advice)
        # An external site would be scored wrongly, and privacy.epsilon does not cover a verdict.
        elif (
            fault.is_isolated
            or study.privacy.epsilon
            or not check.trains
            or len(study.training_sites) == 1
        ):
            check.problems.append(
                f'{fault.advice} If it is right, set federation.faulty_sites = "keep".'
            )
        else:
            check.fault = fault
    _count(check, data, study.privacy.min_patients)
    if check.trains and study.privacy.epsilon and not study.privacy.one_file_per_patient:
        _require_ids(check, data)
    shared.add(check, data, survey)
    use(check, data, survey)
    return check


def _trained_without_record(name: str, study: Study, task: Task, lineage: Lineage) -> bool:
    """Whether the site trained an ancestor that lists no cases, judging by its name or data."""
    if lineage.named_like(name):
        return True
    if all(record.scans for record in lineage.records):
        return False
    as_trainer = study.sites[name].model_copy(update={"role": "train"})
    try:
        return lineage.trained_on(task.read_site(study.options, as_trainer, Silent()))
    except InputError:  # data with this fault cannot have trained a model
        return False


def _unseen_by_ancestors(check: SiteCheck, data: SplitCases[Any], lineage: Lineage) -> SiteData:
    seen = lineage.seen_patients(check.name, data)
    kept = [case.split != "test" or case.patient not in seen for case in data.cases]
    if count := kept.count(False):
        lineage.recognised.add(check.name)
        check.notes.append(
            f"{count} cases are not tested on, as an earlier model learnt from their patients."
        )
    return cast(SiteData, data.where(kept) if count else data)


def _count(check: SiteCheck, data: SiteData, minimum: int) -> None:
    for split in SPLITS if check.trains else SPLITS[-1:]:
        patients = data.patients(split)
        check.cases[split], check.patients[split] = len(patients), len(set(patients))
    if check.problems:  # those problems may be why the counts are low
        return
    # An update made from one patient would reveal information about that patient.
    if check.trains and check.patients["train"] < min(2, minimum):
        found = "only one patient" if check.patients["train"] else "no case"
        check.problems.append(
            f"the training split has {found}. Add patients, give their ids and splits in "
            'cases.csv, or make the site role = "external".'
        )
        return
    counts = {split: count_patients(data.patients(split)) for split in check.patients}
    if few := [f"{split} ({n})" for split, n in counts.items() if n < minimum]:
        unnamed = " Examinations without a patient's id or name count as one patient: give ids."
        check.notes.append(
            f"Fewer than {minimum} patients (privacy.min_patients), so no figure is reported for: "
            f"{', '.join(few)}.{unnamed * (counts != check.patients)}"
        )


def _require_ids(check: SiteCheck, data: SiteData) -> None:
    if unnamed := sum(map(is_guessed, data.patients("train"))):
        check.problems.append(
            f"privacy.epsilon is a promise to each patient, but the patient's id is missing for "
            f"{unnamed} of the training cases. Give ids in cases.csv or with patient_pattern. Only "
            "if no patient has several files, set privacy.one_file_per_patient = true."
        )
