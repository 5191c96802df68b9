"""`serve`: the coordinator of a study whose sites are on other machines."""

from pathlib import Path

from wardround.core.errors import WardroundError
from wardround.core.files import read_json
from wardround.core.progress import Progress
from wardround.core.registry import find_task
from wardround.core.runtime import choose_runtime
from wardround.core.study.reading import Overrides, read_study
from wardround.federation.learners import Learners
from wardround.federation.link import TRY_AGAIN, QuorumError
from wardround.federation.messages import Engine
from wardround.workflows import StrPath
from wardround.workflows.deployment.terms import terms_of
from wardround.workflows.models.lineage import Lineage
from wardround.workflows.runs.outcome import StudyOutcome
from wardround.workflows.runs.run_folder import Run, RunWriter, open_run
from wardround.workflows.runs.whole_study import coordinator_of, run_study
from wardround.workflows.write_report import report_if_missing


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
    with open_run(Path(out), settings, progress) as writer:
        settings = writer.unsized
        if writer.run.finished and not writer.checkpoints.exist:
            progress.warn(f"{writer.run.folder} is already finished, and stays as it is.")
            return writer.run
        lineage = Lineage.before(settings)
        about_run = {"run": writer.id, "earlier_trainers": lineage.trainers}
        welcomes = {site: terms_of(settings, site) | about_run for site in settings.sites}
        # A site cannot redo a round, so each round is saved before the next request is sent.
        with Hub(coordinator_kit, welcomes, writer.saver.wait, progress) as hub:
            progress.say(f"Waiting at {coordinator_kit.address} for {', '.join(settings.sites)}.")
            try:
                _coordinate(lineage, hub, writer, progress)
            except QuorumError as error:
                raise WardroundError(f"{error}\nThe sites keep waiting. {TRY_AGAIN}") from error
    return writer.run


def _coordinate(lineage: Lineage, engine: Engine, writer: RunWriter, progress: Progress) -> None:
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
