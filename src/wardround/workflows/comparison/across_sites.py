"""The coordinator's side of a comparison for which each site scores the models itself."""

from collections.abc import Collection, Mapping
from pathlib import Path

from wardround.core.files import make_folder, read_json, write_json
from wardround.core.progress import Progress
from wardround.core.registry import find_task
from wardround.core.study import Study
from wardround.core.task import Json
from wardround.federation import requests
from wardround.federation.link import Link, Question, QuorumError
from wardround.federation.messages import Engine
from wardround.federation.replies import PairedScores, Ready
from wardround.report.run_record import evaluated_results
from wardround.report.score_tables import cautions
from wardround.workflows.comparison.contrasts import comparison_of
from wardround.workflows.comparison.of_a_run import RunComparison
from wardround.workflows.comparison.paired import as_arm_scores, as_test_details
from wardround.workflows.models.model_folder import read_record
from wardround.workflows.runs.activity import WatchedEngine

_STAGE = "the comparison"
#: The sites that still lack the report.
_UNSENT = "unsent.json"


def has_work_left(comparison: RunComparison) -> bool:
    return comparison.is_due or (comparison.folder / _UNSENT).exists()


def compare_across_sites(
    comparison: RunComparison, engine: Engine, progress: Progress, absent: Collection[str] = ()
) -> None:
    """Ask the sites for their scores, write the comparison, and hand it to them."""
    writer = comparison.writer
    link = Link(WatchedEngine(engine, writer.activity), _with_time_to_train(writer.study), progress)
    unsent = make_folder(comparison.folder) / _UNSENT
    if comparison.is_due:
        comparison.begin(progress)
        sites = [site for site in comparison.sites() if site not in absent]
        progress.say(comparison.announcement)
        answers = link.ask(sites, Question(_STAGE, requests.Compare(), PairedScores), quorum=0)
        if not answers.replies:
            raise QuorumError(_STAGE, answers.rejected)
        for site, reason in answers.rejected.items():
            progress.warn(f"The comparison went on without {site}: {reason}.")
        write_json(unsent, comparison.sites())
        comparison.write(*_put_together(comparison, answers.replies))
    comparison.write_page_if_missing()
    _hand_out(comparison.folder, unsent, link, progress)


def _with_time_to_train(study: Study) -> Study:
    """A deadline is for one round, and a site's own model takes as long as all of them."""
    if deadline := study.federation.deadline_seconds:
        longer = {"deadline_seconds": deadline * study.federation.rounds}
        return study.with_values({"federation": longer})
    return study


def _put_together(
    comparison: RunComparison, replies: Mapping[str, PairedScores]
) -> tuple[Json, Json]:
    study = comparison.writer.study
    task = find_task(study.task)
    if study.evaluated:
        # A site whose patients trained a model is not external to it, whatever the study says.
        trainers = [site for site, reply in replies.items() if reply.trained]
        study = study.with_values({f"sites.{site}": {"role": "train"} for site in trainers})
    scores = as_arm_scores(replies, comparison.arms, study.sites)
    patients = {site: reply.patients for site, reply in replies.items() if reply.patients}
    details, by_arm = comparison_of(task, study, scores, patients, [study.seed])
    models = {arm: read_record(model).sha256 for arm, model in comparison.given_models.items()}
    details |= {"models": models, "name": study.name}
    if study.evaluated:
        arm = comparison.arms[0]
        details["tested"] = {
            site: as_test_details(reply, arm)
            for site, reply in replies.items()
            if reply.patients and arm in reply.arms
        }
        first, last = (read_record(study.evaluated[place]) for place in (0, -1))
        details["cautions"] = cautions(evaluated_results(details, by_arm[arm], first.calibration))
        if key := task.outputs_key:
            details["unshared"] = sorted({*first.plan[key]} ^ {*last.plan[key]})
    return details, by_arm


def _hand_out(folder: Path, unsent: Path, link: Link, progress: Progress) -> None:
    def note(site: str, *reply: object) -> None:
        write_json(unsent, [other for other in read_json(unsent) if other != site])

    report = requests.Publish(
        details=read_json(folder / "details.json"), arms=read_json(folder / "comparison.json")
    )
    link.ask(read_json(unsent), Question("the handover", report, Ready, None, note), quorum=0)
    if missing := read_json(unsent):
        progress.warn(
            f"The report has not reached {', '.join(missing)}. The same command hands it over, "
            "once the site is back."
        )
    else:
        unsent.unlink()
