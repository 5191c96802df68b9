"""A site that does not trust its coordinator: it refuses, keeps a record, and saves the model."""

import datetime
import hashlib
import json
from functools import partial
from pathlib import Path

from wardround.core.cache import Cache
from wardround.core.errors import InputError, WardroundError
from wardround.core.privacy.statements import unhidden_parts
from wardround.core.progress import Progress
from wardround.core.study import differences
from wardround.core.task import Json, SiteData
from wardround.federation.aggregation.masking.masker import STEPS
from wardround.federation.coordinator import Plan
from wardround.federation.learners import Learners
from wardround.federation.link import GlobalModel
from wardround.federation.messages import Message, header_of
from wardround.federation.output_names import NAME_STEPS
from wardround.federation.site.handler import SiteHandler
from wardround.report.site_page import write_site_page
from wardround.workflows.models.model_folder import save_model
from wardround.workflows.runs.outcome import Outcome
from wardround.workflows.runs.run_folder import RunWriter

_ASKS_OF_ROLE = {
    "train": {
        *NAME_STEPS,
        *STEPS,
        "describe",
        "prepare",
        "sums",
        "train",
        "validate",
        "test",
        "finish",
    },
    "external": {"prepare", "test", "finish"},
}


class JoinedSite(SiteHandler):
    def __init__(
        self,
        name: str,
        data: SiteData,
        cache: Cache,
        learners: Learners,
        writer: RunWriter,
        progress: Progress,
    ) -> None:
        folder = writer.run.site(name)
        super().__init__(
            name, learners.study, data, folder, cache, writer.saver, learners, progress
        )
        self.on_test = partial(write_site_page, folder, name, learners.task)
        self._writer = writer
        self._begun = False
        #: What the site's operator must be told, once the last reply has been delivered.
        self.bad_news: WardroundError | None = None

    def handle(self, content: bytes) -> bytes:
        """A failure is raised and not answered: the request then waits for the next `join`."""
        reply = super().handle(content)
        if isinstance(self.error, WardroundError):
            raise self.error
        if self.error:
            raise WardroundError(
                f"{type(self.error).__name__}: {self.error}\nSee {self.log_file}. The coordinator "
                "is not told why. The same command continues."
            ) from self.error
        self._writer.saver.wait()
        if self._names and self._names.disagreement:
            self.bad_news = self._names.disagreement
        return reply

    def _do(self, body: Json) -> Message:
        self._refuse_outside_study(body)
        self._require_same_data(body)  # before a new folder is bound to the run
        # The coordinator's run is begun when it sends a model. From then on, this folder is bound.
        if "model" in body and not self._begun:
            self._writer.begin(Plan(body["plan"], {}), self._learners.runtime, self._progress)
            self._begun = True
        if body["ask"] == "finish":
            self._keep_model(body)
            return Message({})
        if reason := body.get("rejected", {}).get(self.name):
            self._log(text := f"The last round went on without this site: {reason}.")
            self._progress.warn(text)
        if body["ask"] == "train":
            self._announce(body["round"])
        if own := {p: sites for p, sites in body.get("unhidden", {}).items() if self.name in sites}:
            self._progress.warn(unhidden_parts(own))
        return super()._do(body)

    def _refuse_outside_study(self, body: Json) -> None:
        role, rounds = self._study.sites[self.name].role, self._study.federation.rounds
        if body["ask"] not in _ASKS_OF_ROLE[role]:
            raise InputError(
                f"The coordinator is refused: it asks for {body['ask']!r}, which is no work of a "
                f"site with the role '{role}'."
            )
        if body["ask"] == "train" and body["round"] not in range(1, rounds + 1):
            raise InputError(
                f"The coordinator is refused: it asks for round {body['round']!r}, and this "
                f"site's study has {rounds}."
            )
        if (agreed := self._writer.plan) and "plan" in body:
            for key, was, now in differences(agreed.content, body["plan"]):
                raise InputError(
                    f"The coordinator is refused: it changes the plan's {key} from {was!r} to "
                    f"{now!r} in the middle of the run."
                )

    def _announce(self, number: int) -> None:
        self._progress.say(f"Round {number} of {self._study.federation.rounds}")
        if number > 1 and not self._state.exists:
            self._progress.warn(
                f"{self._writer.run.folder} holds no earlier round, so this site's optimiser and "
                "local parts start afresh. Its data is the same as when the run began."
            )

    def _keep_model(self, body: Json) -> None:
        outcome, run = Outcome.received(body, GlobalModel(self._held_model)), self._writer.run
        save_model(run.model, self._study, self._learners.task, outcome)
        self._writer.finish(outcome.metrics)
        if (own := outcome.participation.get(self.name)) and not own["rounds"]:
            self.bad_news = WardroundError(
                "This site did not train the model, as none of its updates was used. The last "
                f"time, {own['rejection']}. The model of the other sites is in {run.model}."
            )


def record_traffic(file: Path, direction: str, content: bytes) -> None:
    """Append a line with all of a message's JSON, and its tensors' count, size and hash."""
    body, tensors = header_of(content)
    line = {
        "time": datetime.datetime.now().astimezone().isoformat(timespec="seconds"),
        direction: body,
        "tensors": tensors,
        "bytes": len(content),
        "sha256": hashlib.sha256(content).hexdigest(),
    }
    with file.open("a", encoding="utf-8") as log:
        print(json.dumps(line), file=log)
