"""`serve`: the coordinator of a study whose sites are on other machines."""

from functools import partial
from pathlib import Path

from wardround.core.progress import Progress
from wardround.core.study.reading import Overrides, read_study
from wardround.workflows import StrPath
from wardround.workflows.deployment.coordinating import coordinate
from wardround.workflows.runs.run_folder import Run


def serve(
    study: StrPath,
    kit: StrPath,
    out: StrPath,
    *,
    overrides: Overrides = (),
    progress: Progress | None = None,
) -> Run:
    """Coordinate the `study` with the coordinator's `kit`, into `out`. An unfinished run continues.

    Each site gets the final model. `overrides` replaces keys of the study. Raises InputError for a
    wrong study or kit or a busy port, and WardroundError if too few sites give a usable answer.

        run = wardround.serve("study.toml", kit="kits/coordinator", out="run")
    """
    from wardround.engines.flare.hub import Hub
    from wardround.engines.flare.kits import open_kit

    progress = progress or Progress()
    settings = read_study(Path(study), overrides, deployed=True)
    coordinator_kit = open_kit(Path(kit), progress, of_site=False)
    open_hub = partial(Hub, coordinator_kit, progress=progress)
    return coordinate(settings, Path(out), open_hub, progress)
