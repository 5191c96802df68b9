"""`train`: run a study with all of its sites on this machine."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import fmean

from wardround.core.cache import Cache
from wardround.core.errors import InputError, WardroundError
from wardround.core.files import make_folder
from wardround.core.parts import snapshot, tensors_of
from wardround.core.progress import Progress
from wardround.core.runtime import choose_runtime
from wardround.core.study import Study
from wardround.core.study_file import Overrides, read_study
from wardround.core.task import Json, Task, find_task
from wardround.engines.local import LocalEngine
from wardround.federation.coordinator import Coordinator, QuorumError, State
from wardround.federation.learners import Learners
from wardround.federation.link import GlobalModel
from wardround.federation.site import SiteHandler
from wardround.federation.updates import UpdateFormat
from wardround.workflows.model_folder import save_model
from wardround.workflows.run_folder import Run, RunWriter, open_run, refuse_inside
from wardround.workflows.sites import read_sites


def train(
    study: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    overrides: Overrides = (),
    cache: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
) -> Run:
    """Train the study into `out`. An unfinished run continues, and a finished one is left alone.

    With `cache`, the sites' features are kept in that folder for later runs.
    """
    progress = progress or Progress()
    settings = read_study(Path(study), overrides)
    for site in settings.sites.values():
        for folder in filter(None, (out, cache)):
            refuse_inside(Path(folder), site.data)
    with open_run(Path(out), settings) as writer:
        if writer.run.finished:
            progress.warn(f"{writer.run.folder} is already finished, and stays as it is.")
        else:
            _train_here(settings, writer, Path(cache) if cache else None, progress)
        writer.tidy()
    return writer.run


def _train_here(study: Study, writer: RunWriter, caches: Path | None, progress: Progress) -> None:
    task = find_task(study.task)
    learners = Learners(study, task, choose_runtime(study.compute.device, study.compute.precision))
    with ExitStack() as stack:
        sites = {}
        for name, data in read_sites(study, task, progress).items():
            folder = make_folder(writer.run.site(name), private=True)
            cache = stack.enter_context(Cache(caches / name if caches else folder / "cache"))
            sites[name] = SiteHandler(
                name, study, data, folder, cache, writer.saver, learners, progress
            )
        engine = LocalEngine({name: site.handle for name, site in sites.items()})
        try:
            coordinator = Coordinator(study, task, engine, progress, writer.plan)
            conduct(study, task, coordinator, learners, writer, progress)
        except QuorumError as error:
            raise _explained(error, [sites[name] for name in error.sites]) from error


def _explained(error: QuorumError, sites: Sequence[SiteHandler]) -> WardroundError:
    """Whoever runs `train` holds every site's data, so may be told what only the sites know."""
    if faults := [f"Site '{s.name}': {s.error}" for s in sites if isinstance(s.error, InputError)]:
        return InputError("\n".join(faults))
    logs = ", ".join(str(site.log_file) for site in sites)
    return WardroundError(
        f"{error}\nSee {logs}. The same command tries again. If it meets NaN again, training has "
        "diverged: lower the learning rate, and train into a new folder."
    )


def conduct(
    study: Study,
    task: Task,
    coordinator: Coordinator,
    learners: Learners,
    writer: RunWriter,
    progress: Progress,
) -> None:
    """The coordinator's whole study, whichever engine reaches the sites."""
    if writer.plan is None:
        learners.for_plan(coordinator.plan.content)  # a fault in the options is no site's
        coordinator.prepare()
    plan = coordinator.plan.content
    learner = learners.for_plan(plan).learner
    update_format = UpdateFormat.of(learner, study.federation.compression)
    writer.begin(coordinator.plan, learners.runtime, progress)
    if state := writer.checkpoints.load():
        progress.say(f"Continuing after round {state.round}.")
    else:
        learner.start_from(coordinator.totals())
        state = State(0, GlobalModel(snapshot(tensors_of(learner, "shared"))))
    with progress.bar("Training", study.federation.rounds - state.round) as advance:
        while state.round < study.federation.rounds:
            state, record = coordinator.run_round(state, update_format)
            writer.saver.later(partial(writer.checkpoints.save, state, record))
            _announce(record, study, task, progress)
            advance(1)
    writer.saver.wait()
    assert state.best is not None, "the last round is always validated"
    metrics = coordinator.test(state.best)
    save_model(writer.run.model, study, task, plan, state.best, metrics)
    writer.finish(metrics)


def _announce(record: Json, study: Study, task: Task, progress: Progress) -> None:
    for site, reason in record.get("rejected", {}).items():
        progress.warn(f"Round {record['round']} went on without {site}: {reason}.")
    main = task.metrics[0]
    scores = [site.get("validation", {}).get(main) for site in record["sites"].values()]
    if given := [score for score in scores if score is not None]:
        rounds = study.federation.rounds
        progress.say(f"Round {record['round']} of {rounds}: validation {main} {fmean(given):.3f}")
