"""The coordinator's line to the sites: it sends the model once, waits, and checks replies."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import dataclass, field
from functools import cached_property

from pydantic import ValidationError

from wardround.core.errors import WardroundError
from wardround.core.parts import Tensors, sha256_of
from wardround.core.progress import Progress
from wardround.core.study import Study
from wardround.core.task import Json
from wardround.federation.messages import Engine, Message, Reply

RESTARTED = "it was restarted, and has lost its keys"
TRY_AGAIN = (
    "The same command tries again. If it meets NaN again, training has diverged: lower the "
    "learning rate, and start anew with another --out."
)
_SECONDS_BETWEEN_REPORTS = 10
# What a site may say in place of a reply.
_EXCUSES = {
    "failed": "it failed; the log at the site says why",
    "diverged": "its own check found NaN or infinity in what it was to send",
    "lacks_keys": RESTARTED,
}


class QuorumError(WardroundError):
    """Too few sites gave a usable answer. Nothing is lost: the same command tries again."""

    def __init__(self, stage: str, rejected: Mapping[str, str]) -> None:
        self.sites = list(rejected)
        reasons = "".join(f"\n  {site}: {reason}" for site, reason in rejected.items())
        super().__init__(f"The run stopped in {stage}, with too few sites to go on.{reasons}")


@dataclass(frozen=True)
class GlobalModel:
    tensors: Tensors

    @cached_property
    def sha256(self) -> str:
        return sha256_of(self.tensors)


@dataclass(frozen=True)
class Question[ReplyT: Reply]:
    #: Its name in messages, such as "round 3".
    stage: str
    body: Json
    kind: type[ReplyT]
    model: GlobalModel | None = None
    #: Is shown each site's reply as it arrives, and gives the reason if it does not count.
    inspect: Callable[[str, ReplyT, Tensors], str | None] = lambda *reply: None
    #: What each site's body holds besides, in a question without a model.
    personal: Mapping[str, Json] = field(default_factory=dict)


@dataclass
class Answers[ReplyT: Reply]:
    """In the order of the sites' names, whichever came first."""

    replies: dict[str, ReplyT] = field(default_factory=dict)
    tensors: dict[str, Tensors] = field(default_factory=dict)
    #: Why each of the other sites does not count.
    rejected: dict[str, str] = field(default_factory=dict)
    #: Those of them that did not answer in time.
    missing: list[str] = field(default_factory=list)

    def reject(self, site: str, reason: str) -> None:
        self.replies.pop(site, None)
        self.tensors.pop(site, None)
        self.rejected[site] = reason


class Link:
    def __init__(self, engine: Engine, study: Study, progress: Progress) -> None:
        self.bytes_up: Counter[str] = Counter()
        self.bytes_down: Counter[str] = Counter()
        self._engine = engine
        self._study = study
        self._progress = progress
        self._model_at: dict[str, str] = {}
        #: The sites that have not answered since they missed a deadline.
        self._late: set[str] = set()
        self._last_report = ""

    def ask[ReplyT: Reply](
        self, sites: Iterable[str], question: Question[ReplyT], quorum: int | None = None
    ) -> Answers[ReplyT]:
        """Wait for every site or, past the study's deadline, only for `quorum` training sites."""
        waiting = set(sites)
        given_model = self._send(waiting, question)
        answers: Answers[ReplyT] = Answers()
        started = reported = time.monotonic()
        while waiting:
            if arrived := self._receive():
                site, message = arrived
                if site not in waiting:
                    continue
                if message and "lacks_model" in message.body and site not in given_model:
                    self._model_at.pop(site, None)  # it was restarted
                    given_model |= self._send({site}, question)
                    continue
                waiting.remove(site)
                if fault := _take(answers, site, message, question):
                    answers.reject(site, fault)
                continue
            present = len(answers.replies.keys() & self._study.training_sites)
            if quorum is not None and present >= quorum and self._overdue(waiting, started):
                break
            if time.monotonic() - reported > _SECONDS_BETWEEN_REPORTS:
                self._report(question.stage, waiting)
                reported = time.monotonic()
        self._late |= waiting
        rejected = answers.rejected | dict.fromkeys(waiting, "it did not answer in time")
        return Answers(
            dict(sorted(answers.replies.items())),
            dict(sorted(answers.tensors.items())),
            dict(sorted(rejected.items())),
            sorted(waiting),
        )

    def _send[ReplyT: Reply](self, sites: Set[str], question: Question[ReplyT]) -> set[str]:
        """Returns the sites that were sent the model too. They share one copy of it."""
        body, model = question.body, question.model
        given: dict[str, bytes] = {}
        if model is not None:
            body = body | {"model": model.sha256}
            if lacking := [site for site in sites if self._model_at.get(site) != model.sha256]:
                given = dict.fromkeys(lacking, Message(body, model.tensors).encode())
                self._model_at |= dict.fromkeys(lacking, model.sha256)
        for site in sorted(sites):
            request = given.get(site) or Message(body | question.personal.get(site, {})).encode()
            self.bytes_down[site] += len(request)
            self._engine.send(site, request)
        return set(given)

    def _receive(self) -> tuple[str, Message | None] | None:
        if (arrived := self._engine.receive()) is None:
            return None
        site, content = arrived
        self.bytes_up[site] += len(content)
        self._late.discard(site)
        try:
            return site, Message.decode(content)
        except ValueError:
            return site, None

    def _overdue(self, waiting: Set[str], started: float) -> bool:
        """A site that stays away costs one deadline, and not one in every round."""
        deadline = self._study.federation.deadline_seconds
        return deadline is not None and (
            time.monotonic() - started > deadline
            or all(site in self._late and self._engine.work_done(site) is None for site in waiting)
        )

    def _report(self, stage: str, waiting: Set[str]) -> None:
        states = ", ".join(
            f"{site} (not connected)" if done is None else f"{site} ({done:.0%})"
            for site in sorted(waiting)
            for done in [self._engine.work_done(site)]
        )
        report = f"In {stage}, waiting for {states}"
        if report != self._last_report:
            self._progress.say(report)
        self._last_report = report


def _take[ReplyT: Reply](
    answers: Answers[ReplyT], site: str, message: Message | None, question: Question[ReplyT]
) -> str | None:
    """Add a site's reply, or give the reason why it does not count."""
    if message is None:
        return "it gave no readable answer"
    for excuse in _EXCUSES.keys() & message.body.keys():
        return _EXCUSES[excuse]
    try:
        reply = question.kind.model_validate(message.body)
    except ValidationError as error:
        key = error.errors()[0]["loc"][0]
        what = f"'{key}'" if key in question.kind.model_fields else "entry"
        return f"its answer has an impossible {what}"
    answers.replies[site], answers.tensors[site] = reply, message.tensors
    return question.inspect(site, reply, message.tensors)
