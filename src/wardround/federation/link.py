"""How the coordinator asks the sites: send a request, wait for the replies, and check them."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, MutableMapping, Set
from dataclasses import dataclass, field

from pydantic import ValidationError

from wardround.core.errors import WardroundError
from wardround.core.parts import Tensors
from wardround.core.progress import Progress, ShareDone
from wardround.core.study import Study
from wardround.federation.messages import Engine, Message
from wardround.federation.replies import Ready, Reply
from wardround.federation.requests import Request, RequestWithModel
from wardround.federation.study_state import GlobalModel

RESTARTED = "it was restarted, and has lost its keys"
TRY_AGAIN = (
    "The same command tries again. If it meets NaN again, training has diverged: lower the "
    "learning rate, and start anew with another --out."
)
_SECONDS_BETWEEN_REPORTS = 10
# What a site may say in place of a reply.
_ERROR_REPLIES = {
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
class Question[ReplyT: Reply]:
    """A request, with how its replies are checked."""

    #: Its name in messages, such as "round 3".
    stage: str
    #: One request for all sites, or one for each site.
    request: Request | Mapping[str, Request]
    reply_type: type[ReplyT]
    model: GlobalModel | None = None
    #: Called with each reply as it arrives. It returns a reason to reject the reply, or None.
    judge: Callable[[str, ReplyT, Tensors], str | None] = lambda *reply: None


@dataclass
class Answers[ReplyT: Reply]:
    """The sites' replies to one question, sorted by site so that arrival order has no effect."""

    replies: dict[str, ReplyT] = field(default_factory=dict)
    tensors: MutableMapping[str, Tensors] = field(default_factory=dict)
    #: Why each of the other sites does not count.
    rejected: dict[str, str] = field(default_factory=dict)
    #: The rejected sites that did not answer in time.
    missing: list[str] = field(default_factory=list)

    def reject(self, site: str, reason: str) -> None:
        self.replies.pop(site, None)
        self.tensors.pop(site, None)
        self.rejected[site] = reason

    def from_all(self, stage: str) -> dict[str, ReplyT]:
        """Return the replies, or raise QuorumError if any site's is missing or rejected."""
        if self.rejected:
            raise QuorumError(stage, self.rejected)
        return self.replies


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
        #: The stage that was asked for last, and the most that each site has done of it.
        self._stage = ""
        self._done: dict[str, ShareDone] = defaultdict(ShareDone)

    def reset_byte_counts(self) -> None:
        self.bytes_up.clear()
        self.bytes_down.clear()

    def ask[ReplyT: Reply](
        self, sites: Iterable[str], question: Question[ReplyT], quorum: int | None = None
    ) -> Answers[ReplyT]:
        """Wait for every site or, past the study's deadline, only for `quorum` training sites."""
        waiting = set(sites)
        if question.stage != self._stage:
            self._stage = question.stage
            self._done.clear()
        sent_model = self._send(waiting, question)
        answers: Answers[ReplyT] = Answers()
        started = reported = time.monotonic()
        while waiting:
            if arrived := self._receive():
                site, message = arrived
                if site not in waiting:
                    continue
                if message and "lacks_model" in message.body and site not in sent_model:
                    self._model_at.pop(site, None)  # it was restarted
                    sent_model |= self._send({site}, question)
                    continue
                waiting.remove(site)
                self._done[site].reach(1)
                if fault := _accept_reply(answers, site, message, question):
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

    def tell(self, sites: Iterable[str], question: Question[Ready]) -> None:
        """Send news to those of the sites that are connected, and wait for no other."""
        connected = [site for site in sites if self._engine.work_done(site) is not None]
        self._send(set(connected), question)
        while any(self._engine.work_done(site) is not None for site in connected):
            if (arrived := self._receive()) and arrived[0] in connected:
                connected.remove(arrived[0])

    def ask_enough[ReplyT: Reply](
        self, sites: Iterable[str], question: Question[ReplyT], *, wait_for_all: bool = False
    ) -> Answers[ReplyT]:
        """Like `ask`, but raise QuorumError if too few training sites give a usable answer."""
        quorum = len(self._study.training_sites) if wait_for_all else self._study.federation.quorum
        answers = self.ask(sites, question, quorum)
        self.require_quorum(question.stage, answers)
        return answers

    def require_quorum[ReplyT: Reply](self, stage: str, answers: Answers[ReplyT]) -> None:
        quorum = self._study.federation.quorum
        present = len(answers.replies.keys() & self._study.training_sites)
        if answers.rejected and (quorum is None or present < quorum):
            raise QuorumError(stage, answers.rejected)

    def _send[ReplyT: Reply](self, sites: Set[str], question: Question[ReplyT]) -> set[str]:
        """Send the question, and return the sites that had to be sent its model too."""
        request, model = question.request, question.model
        with_model: dict[str, bytes] = {}
        if model is not None:
            assert isinstance(request, RequestWithModel)
            request = request.model_copy(update={"model": model.sha256})
            if lacking := [site for site in sites if self._model_at.get(site) != model.sha256]:
                content = Message(request.model_dump(), model.tensors).encode()
                with_model = dict.fromkeys(lacking, content)
                self._model_at |= dict.fromkeys(lacking, model.sha256)
        for site in sorted(sites):
            for_site = request if isinstance(request, Request) else request[site]
            content = with_model.get(site) or Message(for_site.model_dump()).encode()
            self.bytes_down[site] += len(content)
            self._engine.send(site, content)
        return set(with_model)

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
        """Whether to stop waiting. A site that stays away costs one deadline, not one per round."""
        deadline = self._study.federation.deadline_seconds
        return deadline is not None and (
            time.monotonic() - started > deadline
            or all(site in self._late and self._engine.work_done(site) is None for site in waiting)
        )

    def _report(self, stage: str, waiting: Set[str]) -> None:
        report = f"In {stage}, waiting for {', '.join(map(self._state_of, sorted(waiting)))}"
        if report != self._last_report:
            self._progress.say(report)
        self._last_report = report

    def _state_of(self, site: str) -> str:
        """A stage may take several requests, or a site be restarted, and its share never falls."""
        if (done := self._engine.work_done(site)) is None:
            return f"{site} (not connected)"
        done = self._done[site].reach(done)
        return f"{site} ({done:.0%})" if 0 < done < 1 else site


def _accept_reply[ReplyT: Reply](
    answers: Answers[ReplyT], site: str, message: Message | None, question: Question[ReplyT]
) -> str | None:
    """Add a site's reply to `answers`. Return the reason to reject it, if there is one."""
    if message is None:
        return "it gave no readable answer"
    for key in _ERROR_REPLIES.keys() & message.body.keys():
        return _ERROR_REPLIES[key]
    try:
        reply = question.reply_type.model_validate(message.body)
    except ValidationError as error:
        key = str(error.errors()[0]["loc"][0])
        what = f"'{key}'" if key in question.reply_type.model_fields else "entry"
        return f"its answer has an impossible {what}"
    answers.replies[site], answers.tensors[site] = reply, message.tensors
    return question.judge(site, reply, message.tensors)
