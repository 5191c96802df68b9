"""`check`: read a study's data, say what it holds and all that is wrong, and train nothing."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from wardround.core.files import make_folder
from wardround.core.progress import Progress
from wardround.core.registry import find_task
from wardround.core.study.reading import Overrides, read_study
from wardround.core.task import SiteData, Survey
from wardround.imaging.drawing import write_contact_sheet
from wardround.imaging.images import OVERLAY_SUFFIX
from wardround.workflows.data_checks.read_sites import check_sites, problems_of
from wardround.workflows.data_checks.site_check import SiteCheck
from wardround.workflows.runs.run_folder import refuse_inside


@dataclass(frozen=True)
class Checked:
    sites: dict[str, SiteCheck]
    #: Those of all sites. The data is fit to train on if there is none.
    problems: list[str]


def check(
    study: str | os.PathLike[str],
    out: str | os.PathLike[str] = "wardround-check",
    *,
    sites: Sequence[str] | None = None,
    overrides: Overrides = (),
    progress: Progress | None = None,
) -> Checked:
    """Check all sites, or those named, and draw a contact sheet of each in `out/sites/NAME`.

    Faults in the data are returned. Only a study file that cannot be read raises InputError.
    """
    settings = read_study(Path(study), overrides)
    refuse_inside(settings.data_folders, Path(out))
    classes: dict[str, None] = {}

    def draw(site: SiteCheck, data: SiteData, survey: Survey) -> None:
        classes.update(dict.fromkeys(survey.labels))
        # The sheet shows patients, so only its owner may open the folder.
        folder = make_folder(Path(out, "sites", site.name), private=True)
        sheet = folder / f"contact-sheet{OVERLAY_SUFFIX}"
        if write_contact_sheet(sheet, survey.tiles, list(classes)):
            site.contact_sheet = sheet

    task = find_task(settings.task)
    checks = check_sites(settings, task, sites, progress or Progress(), draw)
    return Checked({site.name: site for site in checks}, problems_of(checks))
