"""`train`: run a study with all of its sites on this machine."""

import functools
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from wardround.core.cache import Cache
from wardround.core.progress import Progress
from wardround.core.registry import find_task
from wardround.core.study.reading import Overrides, read_study
from wardround.engines.local import LocalEngine
from wardround.workflows import StrPath
from wardround.workflows.comparison.across_sites import compare_across_sites, has_work_left
from wardround.workflows.comparison.comparing_site import ComparingSite, read_for
from wardround.workflows.comparison.of_a_run import RunComparison, require_models
from wardround.workflows.data_checks.read_sites import read_sites
from wardround.workflows.models.lineage import Lineage
from wardround.workflows.runs.local_sites import train_sites
from wardround.workflows.runs.run_folder import Run, open_run, refuse_inside
from wardround.workflows.runs.watcher import watching
from wardround.workflows.write_report import report_if_missing


def train(
    study: StrPath,
    out: StrPath,
    *,
    overrides: Overrides = (),
    cache: StrPath | None = None,
    progress: Progress | None = None,
) -> Run:
    """Train the `study` file into `out`. An unfinished run continues, and a finished one is kept.

    `overrides` replaces keys of the study, and the folder `cache` keeps features for later runs.
    Raises InputError for a wrong study, data or `out`, and WardroundError if training fails.

        run = wardround.train("study.toml", out="run", overrides={"federation.rounds": 20})
    """
    progress = progress or Progress()
    settings = read_study(Path(study), overrides)
    require_models(settings)
    refuse_inside(settings.data_folders, Path(out), cache)
    with (
        open_run(Path(out), settings, progress) as writer,
        watching(writer, local=True),
        ExitStack() as stack,
    ):
        settings, comparison = writer.study, RunComparison(writer)

        @functools.cache
        def cache_of(name: str) -> Cache:
            folder = Path(cache) / name if cache else writer.run.site(name) / "cache"
            return stack.enter_context(Cache(folder))

        if writer.run.finished and not comparison.is_due:
            progress.warn(f"{writer.run.folder} is already finished, and stays as it is.")
        elif not (writer.run.finished or settings.evaluated):
            task, lineage = find_task(settings.task), Lineage.before(settings)
            writer.activity.stage = "reading data"
            data = read_sites(settings, task, progress, lineage=lineage, planned=bool(writer.plan))
            train_sites(data, cache_of, writer, progress, lineage=lineage)
        if has_work_left(comparison):
            _compare(comparison, cache_of, progress)
        stack.close()
        writer.tidy()
        report_if_missing(writer.run)
    return writer.run


def _compare(
    comparison: RunComparison, cache_of: Callable[[str], Cache], progress: Progress
) -> None:
    sites = {
        name: ComparingSite(
            name, data, cache_of(name), comparison, progress.about(name), keeps_report=False
        ).handle
        for name, data in read_for(comparison, comparison.sites(), progress).items()
    }
    compare_across_sites(comparison, LocalEngine(sites), progress)
