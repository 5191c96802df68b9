"""Coordinate a study whose sites are on other machines, whichever engine reaches them."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from pathlib import Path

from wardround.core.errors import WardroundError
from wardround.core.files import read_json
from wardround.core.progress import Progress
from wardround.core.registry import find_task
from wardround.core.runtime import choose_runtime
from wardround.core.study import Study
from wardround.core.task import Json
from wardround.federation.learners import Learners
from wardround.federation.link import TRY_AGAIN, QuorumError
from wardround.federation.messages import Engine
from wardround.workflows.comparison.across_sites import compare_across_sites, has_work_left
from wardround.workflows.comparison.of_a_run import RunComparison, require_models
from wardround.workflows.deployment.terms import terms_of
from wardround.workflows.models.lineage import Lineage
from wardround.workflows.runs.outcome import StudyOutcome
from wardround.workflows.runs.run_folder import Run, RunWriter, open_run
from wardround.workflows.runs.watcher import watching
from wardround.workflows.runs.whole_study import coordinator_of, run_study
from wardround.workflows.write_report import report_if_missing

#: Starts an engine, given each site's welcome and a function to call before sending any request.
OpenEngine = Callable[[Mapping[str, Json], Callable[[], None]], AbstractContextManager[Engine]]


def coordinate(study: Study, folder: Path, open_engine: OpenEngine, progress: Progress) -> Run:
    """Run or continue the study in `folder`, and hand the final model to the sites."""
    require_models(study)
    with open_run(folder, study, progress) as writer, watching(writer):
        study, comparison = writer.unsized, RunComparison(writer)
        trains = not study.evaluated and (writer.checkpoints.exist or not writer.run.finished)
        if not (trains or has_work_left(comparison)):
            report_if_missing(writer.run)
            progress.warn(f"{writer.run.folder} is already finished, and stays as it is.")
            return writer.run
        lineage = Lineage.before(study)
        about_run = {"run": writer.id, "earlier_trainers": lineage.trainers}
        welcomes = {site: terms_of(study, site) | about_run for site in study.sites}
        # A site cannot redo a round, so each round is saved before the next request is sent.
        with open_engine(welcomes, writer.saver.wait) as engine:
            try:
                absent = _train_and_hand_over(lineage, engine, writer, progress) if trains else []
                if has_work_left(comparison):
                    compare_across_sites(comparison, engine, progress, absent)
            except QuorumError as error:
                raise WardroundError(f"{error}\nThe sites keep waiting. {TRY_AGAIN}") from error
    return writer.run


def _train_and_hand_over(
    lineage: Lineage, engine: Engine, writer: RunWriter, progress: Progress
) -> list[str]:
    """Return the sites that the model has not reached."""
    study, task = writer.unsized, find_task(writer.study.task)
    coordinator = coordinator_of(writer, engine, progress)
    if not writer.run.finished:
        # The coordinator only adds up, so it needs no GPU, whatever the sites use.
        learners = Learners(study, task, choose_runtime("cpu", study.compute.precision))
        run_study(coordinator, learners, writer, progress, lineage)
    report_if_missing(writer.run)
    progress.say(f"The study is finished, and its model is in {writer.run.model}")
    state = writer.checkpoints.load()
    assert state is not None and state.best is not None
    pending = study.sites.keys() - writer.checkpoints.handed_over()
    note = writer.checkpoints.note_handover
    scores = writer.run.metrics, read_json(writer.run.folder / "details.json")
    outcome = StudyOutcome.of_run(
        writer.run.folder, coordinator.plan, state.best, scores, lineage.trainers
    )
    if missing := coordinator.hand_over(pending, state.best.model, outcome.for_sites(), note):
        progress.warn(
            f"The model has not reached {', '.join(missing)}. The same command hands it over, once "
            "`join` runs there."
        )
    else:
        writer.tidy()
    return missing
