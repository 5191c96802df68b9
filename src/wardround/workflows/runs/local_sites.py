"""Run a study whose sites take turns in this process."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from wardround.core.cache import Cache
from wardround.core.errors import InputError, WardroundError
from wardround.core.files import make_folder
from wardround.core.progress import Progress
from wardround.core.registry import find_task
from wardround.core.task import SiteData
from wardround.engines.local import LocalEngine
from wardround.federation.faults.setting_aside import FaultyStudyError
from wardround.federation.learners import Learners
from wardround.federation.link import TRY_AGAIN, QuorumError
from wardround.federation.site.handler import SiteHandler, SiteHost
from wardround.federation.study_state import Plan, State
from wardround.workflows.models.lineage import Lineage
from wardround.workflows.runs.relayed_progress import RelayedProgress
from wardround.workflows.runs.run_folder import RunWriter
from wardround.workflows.runs.site_host import HostWithPage
from wardround.workflows.runs.whole_study import coordinator_of, run_study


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
