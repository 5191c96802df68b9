"""`join`: one hospital's part in a study that another machine coordinates."""

import os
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
from wardround.core.study import Study
from wardround.core.study.reading import Overrides, read_study
from wardround.core.task import Json
from wardround.engines.errors import DeclinedError, UnreachableError
from wardround.federation.learners import Learners
from wardround.federation.messages import Message
from wardround.workflows.data_checks.read_sites import read_sites
from wardround.workflows.deployment.joined_site import JoinedSite, record_traffic
from wardround.workflows.deployment.terms import require_same_terms, terms_of
from wardround.workflows.models.lineage import Lineage
from wardround.workflows.runs.run_folder import Run, RunWriter, open_run, refuse_inside

if TYPE_CHECKING:
    from wardround.engines.flare.site_connection import SiteConnection

# A site that has the model tries for so long to say so. The coordinator may have heard, and gone.
_FAREWELL_SECONDS = 60


def join(
    study: str | os.PathLike[str],
    kit: str | os.PathLike[str],
    data: str | os.PathLike[str],
    out: str | os.PathLike[str] | None = None,
    *,
    overrides: Overrides = (),
    cache: str | os.PathLike[str] | None = None,
    progress: Progress | None = None,
) -> Run:
    """Take part, as the kit's site and with the cases in `data`, until the study ends.

    `out`, by default `wardround-SITE`, gets the site's state and logs, and at last the model.
    """
    from wardround.engines.flare.kits import open_kit
    from wardround.engines.flare.site_connection import SiteConnection

    progress = progress or Progress()
    own_kit = open_kit(Path(kit), progress, of_site=True)
    name = own_kit.name
    folder = Path(out or f"wardround-{name}")
    settings = read_study(Path(study), overrides, deployed=True)
    settings = _with_data(settings, name, Path(data))
    refuse_inside([Path(data)], folder, cache)
    with open_run(folder, settings, progress) as writer:
        terms = terms_of(writer.study, name)
        make_folder(writer.run.site(name), private=True)
        with SiteConnection(
            own_kit, partial(_check_welcome, terms, writer), progress
        ) as connection:
            if writer.run.finished:
                # It may have been stopped just before it could say that it has the model.
                connection.patience_seconds = 0
                _answer_requests(name, connection, lambda request: Message({}).encode(), writer)
                progress.warn(f"{folder} is already finished. A new run needs another --out.")
                writer.tidy()
            else:
                features = Path(cache) / name if cache else writer.run.site(name) / "cache"
                _take_part(name, writer.study, connection, writer, features, progress)
    return writer.run


def _with_data(study: Study, name: str, data: Path) -> Study:
    if name not in study.sites:
        raise InputError(
            f"The kit is for the site '{name}', which this study does not have. "
            f"{suggest(name, study.sites)}"
        )
    return study.with_data(name, data)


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
    name: str,
    study: Study,
    connection: SiteConnection,
    writer: RunWriter,
    features: Path,
    progress: Progress,
) -> None:
    task = find_task(study.task)
    learners = Learners(study, task, study.compute.runtime())
    lineage = Lineage.before(study)
    if study.earlier_model and name not in study.training_sites:
        # Only the coordinator can say whether this site trained the earlier model.
        lineage = replace(lineage, trainers=connection.welcome()["earlier_trainers"])
    data = read_sites(study, task, progress, [name], lineage=lineage)[name]
    with Cache(features) as cache:
        site = JoinedSite(name, data, cache, learners, writer, _Relayed(progress, connection))
        site.trained_earlier = name in lineage.recognised
        _answer_requests(name, connection, site.handle, writer, lambda: bool(site.bad_news))
    if writer.run.finished:
        lineage.keep_in(writer.run.folder)
        writer.tidy()
    if site.bad_news:
        raise site.bad_news


def _answer_requests(
    name: str,
    connection: SiteConnection,
    handle: Callable[[bytes], bytes],
    writer: RunWriter,
    is_over: Callable[[], bool] = lambda: False,
) -> None:
    log = writer.run.site(name) / "traffic.jsonl"

    def answer_one() -> bool:
        request = connection.next_request()
        with connection.working():
            record_traffic(log, "received", request)
            reply = handle(request)
            record_traffic(log, "sent", reply)
        if writer.run.finished or is_over():
            connection.patience_seconds = min(connection.patience_seconds, _FAREWELL_SECONDS)
        return connection.deliver(reply)

    with suppress(UnreachableError):  # the connection gives up only once the study is over
        while not (answer_one() and (writer.run.finished or is_over())):
            pass


class _Relayed(Progress):
    """Shows all at the site. The coordinator learns only the fraction of the work that is done."""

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
