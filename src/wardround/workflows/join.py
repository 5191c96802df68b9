"""`join`: one hospital's part in a study that another machine coordinates."""

from functools import partial
from pathlib import Path

from wardround.core.errors import InputError, suggest
from wardround.core.progress import Progress
from wardround.core.study.reading import Overrides, read_study
from wardround.workflows import StrPath
from wardround.workflows.deployment.taking_part import take_part
from wardround.workflows.runs.run_folder import Run


def join(
    study: StrPath,
    kit: StrPath,
    data: StrPath,
    out: StrPath | None = None,
    *,
    overrides: Overrides = (),
    cache: StrPath | None = None,
    progress: Progress | None = None,
) -> Run:
    """Take part in the `study` as the `kit`'s site, with the cases in `data`, until it ends.

    `out`, by default `wardround-SITE`, gets the site's state, logs and final model. `overrides` and
    `cache` are as in `train`. Raises InputError for a wrong kit, faulty data, or a coordinator with
    another study. Raises WardroundError if training fails, or none of the site's updates was used.

        run = wardround.join("study.toml", kit="kits/north", data="scans")
    """
    from wardround.engines.flare.kits import open_kit
    from wardround.engines.flare.site_connection import SiteConnection

    progress = progress or Progress()
    site_kit = open_kit(Path(kit), progress, of_site=True)
    name = site_kit.name
    folder = Path(out or f"wardround-{name}")
    settings = read_study(Path(study), overrides, deployed=True)
    if name not in settings.sites:
        raise InputError(
            f"The kit is for the site '{name}', which this study does not have. "
            f"{suggest(name, settings.sites)}"
        )
    settings = settings.with_data(name, Path(data))
    connect = partial(SiteConnection, site_kit, progress=progress)
    return take_part(settings, name, folder, connect, progress, cache)
