"""`join`: one hospital's part in a study that another machine coordinates."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

from wardround.core.cache import Cache
from wardround.core.errors import InputError, suggest
from wardround.core.files import make_folder
from wardround.core.progress import Advance, Progress
from wardround.core.registry import find_task
from wardround.core.study.reading import Overrides, read_study
from wardround.core.task import Json
from wardround.engines.errors import DeclinedError, UnreachableError
from wardround.federation.learners import Learners
from wardround.federation.messages import Message
from wardround.workflows import StrPath
from wardround.workflows.data_checks.read_sites import read_sites
from wardround.workflows.deployment.joined_site import JoinedSite, record_traffic
from wardround.workflows.deployment.terms import require_same_terms, terms_of
from wardround.workflows.models.lineage import Lineage
from wardround.workflows.runs.run_folder import Run, RunWriter, open_run, refuse_inside

if TYPE_CHECKING:
    from wardround.engines.flare.site_connection import SiteConnection

# How long a finished site retries its last reply. The coordinator may have received it and exited.
_FAREWELL_SECONDS = 60


def join(
    study: StrPath,
    kit: StrPath,
    data: StrPath,
    out: StrPath | None = None,
    *,
    overrides: Overrides = (),
    cache: StrPath | None = None,
    progress: Progress | None = None,
) -> Run:
    """Take part in the `study` as the `kit`'s site, with the cases in `data`, until it ends.

    `out`, by default `wardround-SITE`, gets the site's state, logs and final model. `overrides` and
    `cache` are as in `train`. Raises InputError for a wrong kit, faulty data, or a coordinator with
    another study. Raises WardroundError if training fails, or none of the site's updates was used.

        run = wardround.join("study.toml", kit="kits/north", data="scans")
    """
    from wardround.engines.flare.kits import open_kit
    from wardround.engines.flare.site_connection import SiteConnection

    progress = progress or Progress()
    site_kit = open_kit(Path(kit), progress, of_site=True)
    name = site_kit.name
    folder = Path(out or f"wardround-{name}")
    settings = read_study(Path(study), overrides, deployed=True)
    if name not in settings.sites:
        raise InputError(
            f"The kit is for the site '{name}', which this study does not have. "
            f"{suggest(name, settings.sites)}"
        )
    settings = settings.with_data(name, Path(data))
    refuse_inside([Path(data)], folder, cache)
    with open_run(folder, settings, progress) as writer:
        terms = terms_of(writer.unsized, name)
        make_folder(writer.run.site(name), private=True)
        check_welcome = partial(_check_welcome, terms, writer)
        with SiteConnection(site_kit, check_welcome, progress) as connection:
            if writer.run.finished:
                # The site may have stopped just before confirming that it has the model.
                connection.retry_seconds = 0
                _answer_requests(name, connection, lambda request: Message({}).encode(), writer)
                progress.warn(f"{folder} is already finished. A new run needs another --out.")
                writer.tidy()
            else:
                features = Path(cache) / name if cache else writer.run.site(name) / "cache"
                _take_part(name, connection, writer, features, progress)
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


def _take_part(
    name: str, connection: SiteConnection, writer: RunWriter, features: Path, progress: Progress
) -> None:
    study, task = writer.unsized, find_task(writer.study.task)
    learners = Learners(study, task, study.compute.runtime())
    if writer.plan:
        learners.follow(writer.plan.sizing)
    lineage = Lineage.before(study)
    if study.earlier_model and name not in study.training_sites:
        # Only the coordinator can say whether this site trained the earlier model.
        lineage = replace(lineage, trainers=connection.welcome()["earlier_trainers"])
    data = read_sites(study, task, progress, [name], lineage=lineage)[name]
    with Cache(features) as cache:
        relayed = _RelayedProgress(progress, connection)
        site = JoinedSite(name, data, cache, learners, writer, relayed)
        site.trained_earlier = name in lineage.recognised
        _answer_requests(name, connection, site.handle, writer, lambda: bool(site.final_error))
    if writer.run.finished:
        lineage.keep_in(writer.run.folder)
        writer.tidy()
    if site.final_error:
        raise site.final_error


def _answer_requests(
    name: str,
    connection: SiteConnection,
    handle: Callable[[bytes], bytes],
    writer: RunWriter,
    is_over: Callable[[], bool] = lambda: False,
) -> None:
    log = writer.run.site(name) / "traffic.jsonl"
    with suppress(UnreachableError):  # the connection gives up only once the study is over
        while True:
            request = connection.next_request()
            with connection.working():
                record_traffic(log, "received", request)
                reply = handle(request)
                record_traffic(log, "sent", reply)
            if is_last := writer.run.finished or is_over():
                connection.retry_seconds = min(connection.retry_seconds, _FAREWELL_SECONDS)
            if connection.deliver(reply) and is_last:
                return


class _RelayedProgress(Progress):
    """Shows progress at the site, and tells the coordinator only the fraction that is done."""

    def __init__(self, shown: Progress, connection: SiteConnection) -> None:
        self._shown, self._connection = shown, connection

    def about(self, site: str) -> Self:
        return self

    @contextmanager
    def bar(self, title: str, total: float) -> Iterator[Advance]:
        self._connection.work_done = 0.0
        with self._shown.bar(title, total) as show:

            def advance(amount: float) -> None:
                self._connection.work_done += amount / (total or 1)
                show(amount)

            yield advance

    def say(self, text: str) -> None:
        self._shown.say(text)

    def warn(self, text: str) -> None:
        self._shown.warn(text)
