"""`check`: report what a study's data holds and what is wrong with it, without training."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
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
from wardround.workflows import StrPath
from wardround.workflows.data_checks.read_sites import check_sites, problems_of
from wardround.workflows.data_checks.site_check import SiteCheck
from wardround.workflows.runs.local_sizing import reported_cases, sizing_here
from wardround.workflows.runs.run_folder import refuse_inside


@dataclass(frozen=True)
class Checked:
    sites: dict[str, SiteCheck]
    #: The problems of all sites. The data is fit to train on if there are none.
    problems: list[str]
    #: What `train` would plan on this machine. Empty unless all training sites were found sound.
    plan: str = ""


def check(
    study: StrPath,
    out: StrPath = "wardround-check",
    *,
    sites: Sequence[str] | None = None,
    overrides: Overrides = (),
    progress: Progress | None = None,
) -> Checked:
    """Check the data of the `study` file, and draw each site's contact sheet in `out/sites/NAME`.

    `sites` limits the check to those names, and `overrides` replaces keys of the study. Faults in
    the data are returned. InputError is raised for a wrong study file, site name or `out`.

        print(wardround.check("study.toml").problems)
    """
    settings = read_study(Path(study), overrides)
    refuse_inside(settings.data_folders, Path(out))
    classes: dict[str, None] = {}
    cases: dict[str, int] = {}

    def draw(site: SiteCheck, data: SiteData, survey: Survey) -> None:
        if site.trains:
            cases[site.name] = reported_cases(settings, data)
        classes.update(dict.fromkeys(survey.labels))
        # The sheet shows patients, so only its owner may open the folder.
        folder = make_folder(Path(out, "sites", site.name), private=True)
        sheet = folder / f"contact-sheet{OVERLAY_SUFFIX}"
        if write_contact_sheet(sheet, survey.tiles, list(classes)):
            site.contact_sheet = sheet

    task = find_task(settings.task)
    checks = check_sites(settings, task, sites, progress or Progress(), draw)
    for site in checks:
        site.problems += [site.fault.advice] if site.fault else []
    problems = problems_of(checks)
    plan = "" if problems else _plan_of(settings, cases, problems)
    return Checked({site.name: site for site in checks}, problems, plan)


def _plan_of(study: Study, cases: Mapping[str, int], problems: list[str]) -> str:
    if cases.keys() == set(study.training_sites):
        try:
            sizing = sizing_here(study, cases)
            return on_plan(sized(study, sizing).federation.model_dump(), sizing)
        except TooSmallError as error:
            problems.append(str(error))
        except InputError:
            pass  # data may be checked on a machine that lacks the study's GPU or earlier model
    return ""
