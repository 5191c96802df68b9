"""`serve`: the coordinator of a study whose sites are on other machines."""

import os
from pathlib import Path

from wardround.core.errors import WardroundError
from wardround.core.files import read_json
from wardround.core.progress import Progress
from wardround.core.registry import find_task
from wardround.core.runtime import choose_runtime
from wardround.core.study import Study
from wardround.core.study.reading import Overrides, read_study
from wardround.federation.coordinator import Coordinator
from wardround.federation.learners import Learners
from wardround.federation.link import TRY_AGAIN, QuorumError
from wardround.federation.messages import Engine
from wardround.workflows.deployment.terms import terms_of
from wardround.workflows.models.lineage import Lineage
from wardround.workflows.runs.outcome import StudyOutcome
from wardround.workflows.runs.run_folder import Run, RunWriter, open_run
from wardround.workflows.runs.whole_study import conduct
from wardround.workflows.write_report import report_if_missing


def serve(
    study: str | os.PathLike[str],
    kit: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    overrides: Overrides = (),
    progress: Progress | None = None,
) -> Run:
    """Wait for the sites, run the study into `out`, and give each site the final model.

    An unfinished run continues.
    """
    from wardround.engines.flare.hub import Hub
    from wardround.engines.flare.kits import open_kit

    progress = progress or Progress()
    settings = read_study(Path(study), overrides, deployed=True)
    own_kit = open_kit(Path(kit), progress, of_site=False)
    with open_run(Path(out), settings, progress) as writer:
        settings = writer.study
        if writer.run.finished and not writer.checkpoints.exist:
            progress.warn(f"{writer.run.folder} is already finished, and stays as it is.")
            return writer.run
        lineage = Lineage.before(settings)
        of_run = {"run": writer.id, "earlier_trainers": lineage.trainers}
        welcomes = {site: terms_of(settings, site) | of_run for site in settings.sites}
        # A site cannot go back a round, so a round is on disk before the next is asked for.
        with Hub(own_kit, welcomes, writer.saver.wait, progress) as hub:
            progress.say(f"Waiting at {own_kit.address} for {', '.join(settings.sites)}.")
            try:
                _coordinate(settings, lineage, hub, writer, progress)
            except QuorumError as error:
                raise WardroundError(f"{error}\nThe sites keep waiting. {TRY_AGAIN}") from error
    return writer.run


def _coordinate(
    study: Study, lineage: Lineage, engine: Engine, writer: RunWriter, progress: Progress
) -> None:
    task = find_task(study.task)
    coordinator = Coordinator(study, task, engine, progress, writer.plan, writer.run.folder)
    if not writer.run.finished:
        # The coordinator only adds up, so it needs no GPU, whatever the sites use.
        learners = Learners(study, task, choose_runtime("cpu", study.compute.precision))
        conduct(study, task, coordinator, learners, writer, progress, lineage)
    report_if_missing(writer.run)
    progress.say(f"The study is finished, and its model is in {writer.run.model}")
    state = writer.checkpoints.load()
    assert state is not None and state.best is not None
    owed = study.sites.keys() - writer.checkpoints.handed_over()
    note = writer.checkpoints.note_handover
    scores = writer.run.metrics, read_json(writer.run.folder / "details.json")
    outcome = StudyOutcome.of_run(
        writer.run.folder, coordinator.plan, state.best, scores, lineage.trainers
    )
    if left := coordinator.hand_over(owed, state.best.model, outcome.for_sites(), note):
        progress.warn(
            f"The model has not reached {', '.join(left)}. The same command hands it over, once "
            "`join` runs there."
        )
    else:
        writer.tidy()
