"""Take part in a study as one hospital, whichever engine reaches the coordinator."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from wardround.core.cache import Cache
from wardround.core.files import make_folder
from wardround.core.progress import Progress
from wardround.core.registry import find_task
from wardround.core.study import Study
from wardround.core.task import Json, SiteData
from wardround.engines.connection import Connection
from wardround.engines.errors import DeclinedError, UnreachableError
from wardround.federation.learners import Learners
from wardround.federation.messages import Message
from wardround.workflows import StrPath
from wardround.workflows.comparison.comparing_site import ComparingSite, DataByArm, read_for
from wardround.workflows.comparison.of_a_run import RunComparison, require_models
from wardround.workflows.data_checks.read_sites import read_sites
from wardround.workflows.deployment.joined_site import JoinedSite, record_traffic
from wardround.workflows.deployment.terms import require_same_terms, terms_of
from wardround.workflows.models.lineage import Lineage
from wardround.workflows.runs.relayed_progress import RelayedProgress
from wardround.workflows.runs.run_folder import Run, RunWriter, open_run, refuse_inside
from wardround.workflows.runs.watcher import watching

#: Opens a connection, which gives each welcome of the coordinator to a check before any request.
Connect = Callable[[Callable[[Json], None]], AbstractContextManager[Connection]]

# How long a finished site retries its last reply. The coordinator may have received it and exited.
_FAREWELL_SECONDS = 60


def take_part(
    study: Study,
    name: str,
    folder: Path,
    connect: Connect,
    progress: Progress,
    cache: StrPath | None = None,
) -> Run:
    """Answer the coordinator as the site `name` until the study ends, with `folder` as its run."""
    refuse_inside([study.sites[name].data], folder, cache)
    require_models(study)
    with open_run(folder, study, progress) as writer, watching(writer, name):
        terms = terms_of(writer.unsized, name)
        make_folder(writer.run.site(name), private=True)
        check_welcome = partial(_check_welcome, terms, writer)
        with connect(check_welcome) as connection:
            writer.activity.work_done = lambda site: 0.0 if connection.connected else None
            comparison = RunComparison(writer)
            if writer.run.finished and not (comparison.is_due and name in comparison.sites()):
                comparison.write_page_if_missing()
                # The site may have stopped just before confirming that it has the model.
                connection.retry_seconds = 0
                _answer_requests(name, connection, lambda _: Message({}).encode(), writer, _always)
                progress.warn(f"{folder} is already finished. A new run needs another --out.")
                writer.tidy()
            else:
                features = Path(cache) / name if cache else writer.run.site(name) / "cache"
                _work(name, connection, comparison, features, progress)
    return writer.run


def _check_welcome(terms: Json, writer: RunWriter, welcome: Json) -> None:
    require_same_terms(terms, welcome)
    if writer.plan and welcome["run"] != writer.id:
        raise DeclinedError(
            f"{writer.run.folder} belongs to another run than the coordinator's. For a new run, "
            "choose a new folder for --out. To continue, `serve` needs the --out that it had.",
            ["the run that its folder belongs to"],
        )
    writer.id = welcome["run"]


def _work(
    name: str, connection: Connection, comparison: RunComparison, features: Path, progress: Progress
) -> None:
    """Train, and then compare, as far as the study asks for each and it is not done yet."""
    writer = comparison.writer

    def relay(done: float) -> None:
        connection.work_done = done
        writer.activity.advanced(name, done)

    relayed, data = RelayedProgress(progress, relay), None
    try:
        with Cache(features) as cache:
            if not (writer.run.finished or writer.study.evaluated):
                trained_on = _train(name, connection, writer, cache, relayed, progress)
                data = DataByArm(dict.fromkeys(comparison.given_models, trained_on))
            if comparison.is_due:
                data = data or read_for(comparison, [name], progress)[name]
                site = ComparingSite(name, data, cache, comparison, relayed)
                connection.retry_seconds = math.inf
                handle = relayed.anew_for(site.handle)
                _answer_requests(name, connection, handle, writer, lambda: not comparison.is_due)
    finally:
        if writer.run.finished:
            writer.tidy()


def _train(
    name: str,
    connection: Connection,
    writer: RunWriter,
    cache: Cache,
    relayed: RelayedProgress,
    progress: Progress,
) -> SiteData:
    study, task = writer.unsized, find_task(writer.study.task)
    learners = Learners(study, task, study.compute.runtime())
    if writer.plan:
        learners.follow(writer.plan.sizing)
    lineage = Lineage.before(study)
    if study.earlier_model and (name not in study.training_sites or study.privacy.epsilon):
        # Only the coordinator can say whether this site trained the earlier model.
        lineage = replace(lineage, trainers=connection.welcome()["earlier_trainers"])
    writer.activity.stage = "reading data"
    data = read_sites(study, task, progress, [name], lineage=lineage)[name]
    writer.activity.stage = "waiting for the coordinator"
    site = JoinedSite(name, data, cache, learners, writer, lineage, relayed)

    def is_over() -> bool:
        return writer.run.finished or bool(site.final_error)

    _answer_requests(name, connection, relayed.anew_for(site.handle), writer, is_over)
    if writer.run.finished:
        lineage.keep_in(writer.run.folder)
    if site.final_error:
        raise site.final_error
    return data


def _always() -> bool:
    return True


def _answer_requests(
    name: str,
    connection: Connection,
    handle: Callable[[bytes], bytes],
    writer: RunWriter,
    is_over: Callable[[], bool],
) -> None:
    log = writer.run.site(name) / "traffic.jsonl"
    with suppress(UnreachableError):  # the connection gives up only once the study is over
        while True:
            request = connection.next_request()
            with connection.working():
                record_traffic(log, "received", request)
                writer.activity.asked(name, request)
                reply = handle(request)
                writer.activity.answered(name)
                record_traffic(log, "sent", reply)
            if is_last := is_over():
                connection.retry_seconds = min(connection.retry_seconds, _FAREWELL_SECONDS)
            if connection.deliver(reply) and is_last:
                return
