"""`train`: run a study with all of its sites on this machine."""

import os
from pathlib import Path
from statistics import fmean

from wardround.core.errors import InputError, WardroundError
from wardround.core.progress import Progress
from wardround.core.runtime import choose_runtime
from wardround.core.study import Study
from wardround.core.study_file import Overrides, read_study
from wardround.core.task import SPLITS, Json, SiteData, Task, find_task
from wardround.engines.local import LocalEngine
from wardround.federation.coordinator import Coordinator, QuorumError, State
from wardround.federation.learners import Learners
from wardround.federation.link import GlobalModel
from wardround.federation.messages import Engine
from wardround.federation.site import SiteHandler
from wardround.federation.updates import UpdateFormat
from wardround.workflows.model_folder import save_model
from wardround.workflows.run_folder import Run, RunWriter, open_run


def train(
    study: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    overrides: Overrides = (),
    progress: Progress | None = None,
) -> Run:
    """Train the study into `out`. An unfinished run continues, and a finished one is left alone."""
    progress = progress or Progress()
    settings = read_study(Path(study), overrides)
    task = find_task(settings.task)
    learners = Learners(
        settings, task, choose_runtime(settings.compute.device, settings.compute.precision)
    )
    with open_run(Path(out), settings) as writer:
        run = writer.run
        if run.finished:
            progress.warn(f"{run.folder} is already finished, and stays as it is.")
        else:
            sites = {
                name: SiteHandler(name, settings, data, run.site(name), learners, progress)
                for name, data in _read_sites(settings, task, progress).items()
            }
            engine = LocalEngine({name: site.handle for name, site in sites.items()})
            try:
                conduct(settings, task, engine, learners, writer, progress)
            except QuorumError as error:
                logs = ", ".join(str(sites[name].log_file) for name in error.sites)
                raise WardroundError(
                    f"{error}\nSee {logs}. The same command continues the run."
                ) from error
        writer.tidy()
    return run


def conduct(
    study: Study,
    task: Task,
    engine: Engine,
    learners: Learners,
    writer: RunWriter,
    progress: Progress,
) -> None:
    """The coordinator's whole study, whichever engine reaches the sites."""
    coordinator = Coordinator(study, task, engine)
    plan = coordinator.plan()
    built = learners.for_plan(plan)
    update_format = UpdateFormat.of(built.learner, study.federation.compression)
    writer.begin(plan, learners.runtime, progress)
    state = writer.checkpoints.load() or State(0, GlobalModel(built.untrained_shared))
    if state.round:
        progress.say(f"Continuing after round {state.round}.")
    coordinator.prepare(plan)
    with progress.bar("Training", study.federation.rounds - state.round) as advance:
        while state.round < study.federation.rounds:
            state, record = coordinator.run_round(state, update_format)
            writer.checkpoints.save(state, record)
            _announce(record, study, task, progress)
            advance(1)
    assert state.best is not None, "the last round is always validated"
    metrics = coordinator.test(state.best)
    save_model(writer.run.model, study, task, plan, state.best, metrics)
    writer.finish(metrics)


def _read_sites(study: Study, task: Task, progress: Progress) -> dict[str, SiteData]:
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
    if trains and not data.patients("train"):
        raise InputError(
            "no case falls in the training split. Add patients, give their splits in cases.csv, "
            'or make the site role = "external".'
        )
    splits = SPLITS if trains else ("test",)
    progress.say(", ".join(f"{len(data.patients(split))} {split}" for split in splits) + " cases")
    for note in data.notes:
        progress.warn(note)
    minimum = study.privacy.min_patients
    for split in splits:
        if split != "train" and (patients := len(set(data.patients(split)))) < minimum:
            progress.warn(
                f"No {split} scores will be reported: they would rest on {patients} patients, "
                f"and privacy.min_patients is {minimum}."
            )


def _announce(record: Json, study: Study, task: Task, progress: Progress) -> None:
    for site, reason in record.get("rejected", {}).items():
        progress.warn(f"Round {record['round']} went on without {site}: {reason}.")
    main = task.metrics[0]
    scores = [site.get("validation", {}).get(main) for site in record["sites"].values()]
    if given := [score for score in scores if score is not None]:
        rounds = study.federation.rounds
        progress.say(f"Round {record['round']} of {rounds}: validation {main} {fmean(given):.3f}")
