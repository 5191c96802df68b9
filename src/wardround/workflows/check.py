"""`check`: report what a study's data holds and what is wrong with it, without training."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from wardround.core.errors import InputError
from wardround.core.files import make_folder
from wardround.core.progress import Progress
from wardround.core.registry import find_task
from wardround.core.study import Study
from wardround.core.study.reading import Overrides, read_study
from wardround.core.study.size import TooSmallError
from wardround.core.study.sizing import sized
from wardround.core.task import SiteData, Survey
from wardround.imaging.drawing import write_contact_sheet
from wardround.imaging.images import OVERLAY_SUFFIX
from wardround.report.plan_text import on_plan
from wardround.report.sheet.exposure import SiteFacts
from wardround.report.sheet.page import SHEET_FILE, Sheet
from wardround.workflows import StrPath
from wardround.workflows.data_checks.read_sites import check_sites, problems_of, require_sites
from wardround.workflows.data_checks.site_check import SiteCheck
from wardround.workflows.runs.local_sizing import reported_cases, sizing_here
from wardround.workflows.runs.run_folder import refuse_inside

AT_A_HOSPITAL = "To check one hospital's data alone, give --site NAME --data DIR."


@dataclass(frozen=True)
class Checked:
    sites: dict[str, SiteCheck]
    #: The problems of all sites. The data is fit to train on if there are none.
    problems: list[str]
    #: What `train` would plan on this machine. Empty unless all training sites were found sound.
    plan: str = ""
    #: The page for the data protection officer.
    sheet: Path | None = None
    #: For each site that trains what masking cannot hide, the line with which it would consent.
    consents: Mapping[str, str] = field(default_factory=dict)


def check(
    study: StrPath,
    out: StrPath = "wardround-check",
    *,
    sites: Sequence[str] | None = None,
    kit: StrPath | None = None,
    data: StrPath | None = None,
    overrides: Overrides = (),
    progress: Progress | None = None,
) -> Checked:
    """Check the data of the `study` file, and draw each site's contact sheet in `out/sites/NAME`.

    `sites` or a site's `kit` limits the check to those sites, and no other's folder is needed.
    `data` is the folder of one such site, as in `join`. `overrides` replaces keys of the study.
    `out` also gets a sheet for the data protection officer. Faults in the data are returned.
    InputError is raised for a wrong study file, site name, kit or `out`.

        print(wardround.check("study.toml").problems)
    """
    progress = progress or Progress()
    names = list(dict.fromkeys([*(sites or ()), *_site_of(kit, sites, progress)]))
    settings = _read(Path(study), overrides, names, data)
    refuse_inside([settings.sites[name].data for name in names or settings.sites], Path(out))
    task = find_task(settings.task)
    facts: dict[str, SiteFacts] = {}
    classes: dict[str, None] = {}
    cases: dict[str, int] = {}

    def draw(site: SiteCheck, data: SiteData, survey: Survey) -> None:
        if site.trains:
            cases[site.name] = reported_cases(settings, data)
            facts[site.name] = SiteFacts.of(settings, task, site.name, data, survey)
        classes.update(dict.fromkeys(survey.labels))
        # The sheet shows patients, so only its owner may open the folder.
        folder = make_folder(Path(out, "sites", site.name), private=True)
        sheet = folder / f"contact-sheet{OVERLAY_SUFFIX}"
        if write_contact_sheet(sheet, survey.tiles, list(classes)):
            site.contact_sheet = sheet

    checks = check_sites(settings, task, names, progress, draw)
    for site in checks:
        site.problems += [site.fault.advice] if site.fault else []
    problems = problems_of(checks)
    plan = "" if problems else _plan_of(settings, cases, problems)
    # Data with problems will still change, so the sheet does not rest on it.
    sound = {site.name: facts[site.name] for site in checks if site.trains and not site.problems}
    sheet = Sheet(settings, task, Path(study), names[0] if len(names) == 1 else None, sound)
    file = make_folder(Path(out)) / SHEET_FILE
    sheet.write(file)
    return Checked({site.name: site for site in checks}, problems, plan, file, sheet.consents())


def _site_of(kit: StrPath | None, sites: Sequence[str] | None, progress: Progress) -> list[str]:
    if kit is None:
        return []
    from wardround.engines.flare.kits import open_kit

    name = open_kit(Path(kit), progress, of_site=True).name
    if others := [site for site in sites or () if site != name]:
        raise InputError(f"The kit is for the site '{name}', and --site names '{others[0]}'.")
    return [name]


def _read(file: Path, overrides: Overrides, names: Sequence[str], data: StrPath | None) -> Study:
    """Read the study with the data folders of the sites in `names`, or of all if it is empty."""
    read = partial(read_study, file, overrides)
    try:
        study = read(deployed=True) if data is not None else read(deployed=bool(names), here=names)
    except InputError as error:
        # The advice fits only if the study and the names are sound but for the data folders.
        require_sites(read(deployed=True), names)
        raise InputError(f"{error}\n{AT_A_HOSPITAL}") from error
    require_sites(study, names)
    if data is None:
        return study
    if len(candidates := list(names or study.sites)) > 1:
        raise InputError(
            "--data is one hospital's folder. Say whose, with one --site NAME or with its "
            f"--kit. The sites: {', '.join(study.sites)}."
        )
    return study.with_data(candidates[0], Path(data))


def _plan_of(study: Study, cases: Mapping[str, int], problems: list[str]) -> str:
    if cases.keys() == set(study.training_sites) and not study.evaluated:
        try:
            sizing = sizing_here(study, cases)
            return on_plan(sized(study, sizing).federation.model_dump(), sizing)
        except TooSmallError as error:
            problems.append(str(error))
        except InputError:
            pass  # data may be checked on a machine that lacks the study's GPU or earlier model
    return ""
