"""`train`: run a study with all of its sites on this machine."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from wardround.core.cache import Cache
from wardround.core.errors import InputError, WardroundError
from wardround.core.files import make_folder
from wardround.core.progress import Progress
from wardround.core.registry import find_task
from wardround.core.study.reading import Overrides, read_study
from wardround.core.task import SiteData
from wardround.engines.local import LocalEngine
from wardround.federation.faults.setting_aside import FaultyStudyError
from wardround.federation.learners import Learners
from wardround.federation.link import TRY_AGAIN, QuorumError
from wardround.federation.site.handler import SiteHandler, SiteHost
from wardround.federation.study_state import Plan, State
from wardround.workflows import StrPath
from wardround.workflows.data_checks.read_sites import read_sites
from wardround.workflows.models.lineage import Lineage
from wardround.workflows.runs.relayed_progress import RelayedProgress
from wardround.workflows.runs.run_folder import Run, RunWriter, open_run, refuse_inside
from wardround.workflows.runs.site_host import HostWithPage
from wardround.workflows.runs.watcher import watching
from wardround.workflows.runs.whole_study import coordinator_of, run_study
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
    refuse_inside(settings.data_folders, Path(out), cache)
    with (
        open_run(Path(out), settings, progress) as writer,
        watching(writer, local=True),
        ExitStack() as stack,
    ):
        settings = writer.study

        def cache_of(name: str) -> Cache:
            folder = Path(cache) / name if cache else writer.run.site(name) / "cache"
            return stack.enter_context(Cache(folder))

        if writer.run.finished:
            progress.warn(f"{writer.run.folder} is already finished, and stays as it is.")
        else:
            task, lineage = find_task(settings.task), Lineage.before(settings)
            writer.activity.stage = "reading data"
            data = read_sites(settings, task, progress, lineage=lineage, planned=bool(writer.plan))
            train_sites(data, cache_of, writer, progress, lineage=lineage)
        stack.close()
        writer.tidy()
        report_if_missing(writer.run)
    return writer.run


def train_sites(
    data: Mapping[str, SiteData],
    cache_of: Callable[[str], Cache],
    writer: RunWriter,
    progress: Progress,
    *,
    site_pages: bool = True,
    plan: Plan | None = None,
    start: State | None = None,
    lineage: Lineage | None = None,
    before_round: Callable[[State], None] = lambda state: None,
) -> None:
    study, task = writer.unsized, find_task(writer.study.task)
    learners = Learners(study, task, study.compute.runtime())
    lineage = lineage or Lineage.before(study)
    sites, handlers = {}, {}
    for name in data:
        folder = make_folder(writer.run.site(name), private=True)
        kind = partial(HostWithPage, task=task) if site_pages else SiteHost
        earlier_ledger = partial(lineage.ledger_of, name, data[name])
        host = kind(folder, writer.saver, name in lineage.recognised, earlier_ledger)
        relayed = RelayedProgress(progress.about(name), partial(writer.activity.advanced, name))
        sites[name] = SiteHandler(name, data[name], cache_of(name), learners, host, relayed)
        handlers[name] = relayed.anew_for(sites[name].handle)
        if start:  # the site is never asked for round 1, in which it would record its data
            sites[name].data_guard.record()
    if plan:
        writer.begin(plan, learners.runtime, progress)
    engine = LocalEngine(handlers)
    try:
        coordinator = coordinator_of(writer, engine, progress)
        run_study(coordinator, learners, writer, progress, lineage, start, before_round, sum)
    except FaultyStudyError as error:
        seen = [
            f"Site '{name}': {sites[name].advice}" for name in error.sites if sites[name].advice
        ]
        raise InputError("\n".join([str(error), *seen])) from error
    except QuorumError as error:
        raise _explained(error, [sites[name] for name in error.sites]) from error


def _explained(error: QuorumError, sites: Sequence[SiteHandler]) -> WardroundError:
    """Add the sites' own errors, which is safe as whoever runs `train` holds all the data."""
    if faults := [f"Site '{s.name}': {s.error}" for s in sites if isinstance(s.error, InputError)]:
        return InputError("\n".join(faults))
    logs = ", ".join(str(site.log_file) for site in sites)
    return WardroundError(f"{error}\nSee {logs}. {TRY_AGAIN}")
