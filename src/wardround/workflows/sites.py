"""Read each site's data before round 1, and tell its operator what was found."""

from wardround.core.errors import InputError
from wardround.core.progress import Progress
from wardround.core.study import Study
from wardround.core.task import SPLITS, SiteData, Task


def read_sites(study: Study, task: Task, progress: Progress) -> dict[str, SiteData]:
    sites, faults = {}, []
    for name, site in study.sites.items():
        try:
            sites[name] = task.read_site(study.options, site, progress.about(name))
            _introduce(sites[name], site.role == "train", study, progress.about(name))
        except InputError as error:
            faults.append(f"Site '{name}': {error}")
    if faults:
        raise InputError("\n".join(faults))
    return sites


def _introduce(data: SiteData, trains: bool, study: Study, progress: Progress) -> None:
    splits = SPLITS if trains else ("test",)
    patients = {split: len(set(data.patients(split))) for split in splits}
    counts = ", ".join(f"{len(data.patients(split))} {split}" for split in splits)
    progress.say(f"{counts} cases, of {sum(patients.values())} patients")
    for note in data.notes:
        progress.warn(note)
    minimum = study.privacy.min_patients
    # An update made from one patient is a statement about that patient.
    if trains and patients["train"] < min(2, minimum):
        raise InputError(
            f"the training split has {'only one patient' if patients['train'] else 'no case'}. "
            'Add patients, give their splits in cases.csv, or make the site role = "external".'
        )
    if few := [f"{split} ({count})" for split, count in patients.items() if count < minimum]:
        progress.warn(
            f"Fewer than {minimum} patients (privacy.min_patients), so no figure is reported for: "
            f"{', '.join(few)}."
        )
