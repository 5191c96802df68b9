"""The coordinator's line to the sites: it sends the model once, checks replies and counts bytes."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Generic, TypeVar

from pydantic import ValidationError

from wardround.core.parts import Tensors, sha256_of
from wardround.core.task import Json
from wardround.federation.messages import Engine, Message, Reply

ReplyT = TypeVar("ReplyT", bound=Reply)


@dataclass(frozen=True)
class GlobalModel:
    tensors: Tensors

    @cached_property
    def sha256(self) -> str:
        return sha256_of(self.tensors)


@dataclass
class Answers(Generic[ReplyT]):
    replies: dict[str, ReplyT] = field(default_factory=dict)
    tensors: dict[str, Tensors] = field(default_factory=dict)
    #: Why each of the other sites does not count.
    rejected: dict[str, str] = field(default_factory=dict)

    def reject(self, site: str, reason: str) -> None:
        self.replies.pop(site, None)
        self.tensors.pop(site, None)
        self.rejected[site] = reason


class Link:
    def __init__(self, engine: Engine) -> None:
        self.bytes_up: Counter[str] = Counter()
        self.bytes_down: Counter[str] = Counter()
        self._engine = engine
        self._model_at: dict[str, str] = {}

    def ask(
        self, sites: Iterable[str], body: Json, kind: type[ReplyT], model: GlobalModel | None = None
    ) -> Answers[ReplyT]:
        sites = sorted(sites)
        messages = self._send(sites, body, model)
        restarted = [site for site, message in messages.items() if "lacks_model" in message.body]
        for site in restarted:
            self._model_at.pop(site, None)
        if restarted:
            messages |= self._send(restarted, body, model)

        answers: Answers[ReplyT] = Answers()
        for site in sites:
            if site not in messages:
                answers.reject(site, "it gave no readable answer")
            elif "failed" in messages[site].body:
                answers.reject(site, "it failed; the log at the site says why")
            else:
                try:
                    answers.replies[site] = kind.model_validate(messages[site].body)
                    answers.tensors[site] = messages[site].tensors
                except ValidationError as error:
                    key = error.errors()[0]["loc"][0]
                    what = f"'{key}'" if key in kind.model_fields else "entry"
                    answers.reject(site, f"its answer has an impossible {what}")
        return answers

    def _send(self, sites: list[str], body: Json, model: GlobalModel | None) -> dict[str, Message]:
        requests = dict.fromkeys(sites, Message(body).encode())
        if model is not None:
            body = body | {"model": model.sha256}
            requests = dict.fromkeys(sites, Message(body).encode())
            if lacking := [site for site in sites if self._model_at.get(site) != model.sha256]:
                requests |= dict.fromkeys(lacking, Message(body, model.tensors).encode())
                self._model_at |= dict.fromkeys(lacking, model.sha256)
        self.bytes_down.update({site: len(request) for site, request in requests.items()})
        messages = {}
        for site, content in self._engine.exchange(requests):
            self.bytes_up[site] += len(content)
            try:
                messages[site] = Message.decode(content)
            except ValueError:
                continue
        return messages
