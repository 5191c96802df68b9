"""Run a whole study at the coordinator, whichever engine reaches the sites."""

from collections.abc import Callable, Iterable
from functools import partial
from statistics import fmean

from wardround.core.files import write_json
from wardround.core.parts import snapshot, tensors_of
from wardround.core.privacy.statements import unhidden_parts
from wardround.core.progress import Progress, Silent
from wardround.core.registry import find_task
from wardround.core.statistics.like_with_like import main_metric
from wardround.core.study import Study
from wardround.core.task import Json, Task
from wardround.core.task_abilities import LearnerUsingTotals
from wardround.federation.admission import with_late_sites
from wardround.federation.aggregation.updates import UpdateFormat
from wardround.federation.coordinator import Coordinator
from wardround.federation.faults.setting_aside import FaultFound
from wardround.federation.learners import Learners
from wardround.federation.messages import Engine
from wardround.federation.study_state import GlobalModel, State
from wardround.report.plan_text import about, on_plan
from wardround.workflows.models.earlier_model import carry_over, earlier_options
from wardround.workflows.models.lineage import Lineage
from wardround.workflows.models.model_folder import save_model
from wardround.workflows.runs.activity import WatchedEngine
from wardround.workflows.runs.outcome import StudyOutcome
from wardround.workflows.runs.run_folder import RunWriter

# A rehearsal may cost a round and a validation, which would be much of a shorter run.
_FEWEST_ROUNDS_TO_TIME = 10


def coordinator_of(writer: RunWriter, engine: Engine, progress: Progress) -> Coordinator:
    """Return the run's coordinator, which has agreed on a plan with the sites if there was none."""
    study, plan = writer.unsized, writer.plan
    earlier = {} if plan else earlier_options(study)
    task = find_task(study.task)
    watched = WatchedEngine(engine, writer.activity)
    return Coordinator(study, task, watched, progress, plan, writer.run.folder, earlier)


def run_study(
    coordinator: Coordinator,
    learners: Learners,
    writer: RunWriter,
    progress: Progress,
    lineage: Lineage,
    start: State | None = None,
    before_round: Callable[[State], None] = lambda state: None,
    together: Callable[[Iterable[float]], float] = max,
) -> None:
    """Train, test and save the model, from the run's checkpoint, else from `start`, else anew.

    `together` turns the sites' times into the run's: `sum` if they take turns on one machine.
    """
    learners.follow(coordinator.plan.sizing)
    if writer.plan is None:
        # Build the model first, so that a wrong setting is not blamed on a site.
        learner = learners.for_plan(coordinator.plan.content).learner
        if learners.study.earlier_model:
            carry_over(learners.study, coordinator.plan.content, learner, Silent())
        coordinator.prepare()
        learners.follow(coordinator.plan.sizing)  # a site may have changed its data meanwhile
    elif added := writer.added_sites:
        _admit(added, coordinator, writer, progress)
    writer.begin(coordinator.plan, learners.runtime, progress)
    progress.say(on_plan(learners.study.federation.model_dump(), coordinator.plan.sizing))
    while True:
        for site, reason in coordinator.plan.set_aside.items():
            progress.warn(f"The study goes on without {site}, which is set aside: {reason}.")
        writer.checkpoints.discard_if_before(coordinator.plan.restarts)
        if state := writer.checkpoints.load() or start:
            progress.say(f"Continuing after round {state.round}.")
            state = with_late_sites(state, coordinator.plan)
        else:
            state = _first_state(coordinator, learners, progress)
            is_long = learners.study.federation.rounds >= _FEWEST_ROUNDS_TO_TIME
            if is_long and (seconds := coordinator.rehearse()):
                progress.say(f"The rounds should take {about(together(seconds))}.")
                writer.write_plan(together(seconds))
        try:
            state = _run_rounds(state, coordinator, learners, writer, progress, before_round)
            break
        except FaultFound as found:
            # Masked updates cannot be taken out of the model again, so training starts anew.
            coordinator.set_aside(found)
            writer.record(coordinator.plan)
    writer.saver.wait()
    assert state.best is not None, "the last round is always validated"
    metrics, details = coordinator.test(state.best)
    writer.note_end_of_training()
    outcome = StudyOutcome.of_run(
        writer.run.folder, coordinator.plan, state.best, (metrics, details), lineage.trainers
    )
    for site, share in outcome.participation.items():
        if not share["rounds"] and site not in coordinator.plan.set_aside:
            progress.warn(f"{site} did not train the model, as none of its updates was used.")
    lineage.keep_in(writer.run.folder)
    save_model(writer.run.model, learners.study, learners.task, outcome)
    write_json(writer.run.folder / "details.json", details)
    writer.finish(metrics)


def _admit(
    sites: list[str], coordinator: Coordinator, writer: RunWriter, progress: Progress
) -> None:
    progress.say(f"Taking in {', '.join(sites)}, which the run began without.")
    writer.checkpoints.discard_if_before(coordinator.plan.restarts)
    coordinator.admit(sites, writer.checkpoints.load(), was_masked=writer.was_masked)
    for site in sorted(coordinator.plan.late.keys() & sites):
        progress.say(f"{site} trains from round {coordinator.plan.late[site]}.")


def _first_state(coordinator: Coordinator, learners: Learners, progress: Progress) -> State:
    plan = coordinator.plan
    if plan.unhidden:
        progress.warn(unhidden_parts(plan.unhidden))
    totals = coordinator.totals()
    if plan.restarts:
        learners.forget_training(plan.content)
    learner = learners.for_plan(plan.content).learner
    if learners.study.earlier_model:
        carry_over(learners.study, plan.content, learner, progress)
    if isinstance(learner, LearnerUsingTotals):
        learner.start_from(totals)
    return State(0, GlobalModel(snapshot(tensors_of(learner, "shared"))))


def _run_rounds(
    state: State,
    coordinator: Coordinator,
    learners: Learners,
    writer: RunWriter,
    progress: Progress,
    before_round: Callable[[State], None],
) -> State:
    study, plan = learners.study, coordinator.plan
    update_format = UpdateFormat.of(
        learners.for_plan(plan.content).learner, study.federation.compression
    )
    with progress.last_bar("Training", study.federation.rounds) as advance:
        # A resumed run's bar goes on from where it was.
        advance(state.round + study.federation.rounds - state.last_round(study.federation.rounds))
        while state.round < (last := state.last_round(study.federation.rounds)):
            before_round(state)
            state, record = coordinator.run_round(state, update_format)
            writer.saver.later(partial(writer.checkpoints.save, state, record, plan.restarts))
            _announce(record, study, learners.task, progress)
            advance(1 + last - state.last_round(study.federation.rounds))
    return state


def _announce(record: Json, study: Study, task: Task, progress: Progress) -> None:
    for site, reason in record.get("rejected", {}).items():
        progress.warn(f"Round {record['round']} went on without {site}: {reason}.")
    if sites := record.get("shortened"):
        progress.warn(
            f"Round {record['round']} shortened the overlong update of {', '.join(sites)}."
        )
    if earlier := record.get("went_back_to"):
        progress.warn(
            f"Validation collapsed in round {record['round']}, so round {earlier} goes on."
        )
    if held := record.get("held"):
        progress.warn(
            f"Round {record['round']} left as it was what too few sites trained to hide it: "
            f"{', '.join(held)}."
        )
    main = main_metric(task)
    scores = [site.get("validation", {}).get(main) for site in record["sites"].values()]
    if known := [score for score in scores if score is not None]:
        rounds = study.federation.rounds
        progress.say(f"Round {record['round']} of {rounds}: validation {main} {fmean(known):.3f}")
    if last := record.get("stops_after"):
        progress.say(
            f"Validation has stopped gaining. The learning rate now falls, and round {last} is the "
            "last. Set federation.stop_early = false to train a new run in full."
        )
