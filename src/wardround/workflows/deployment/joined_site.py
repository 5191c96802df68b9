"""The site that `join` runs. It checks requests, logs its traffic, and saves the final model."""

import datetime
import hashlib
import json
from functools import partial
from pathlib import Path

from wardround.core.cache import Cache
from wardround.core.errors import InputError, WardroundError
from wardround.core.files import write_json
from wardround.core.privacy.statements import unhidden_parts
from wardround.core.progress import Progress
from wardround.core.study import differences
from wardround.core.task import SiteData
from wardround.federation import requests
from wardround.federation.learners import Learners
from wardround.federation.messages import header_of
from wardround.federation.site.handler import SiteHandler
from wardround.federation.site.state import STATE_FILE
from wardround.federation.study_state import GlobalModel, Plan
from wardround.report.plan_text import about, on_plan
from wardround.workflows.deployment.terms import require_consent
from wardround.workflows.models.lineage import Lineage
from wardround.workflows.models.model_folder import save_model
from wardround.workflows.runs.outcome import StudyOutcome
from wardround.workflows.runs.run_folder import RunWriter
from wardround.workflows.runs.site_host import HostWithPage


class JoinedSite(HostWithPage):
    def __init__(
        self,
        name: str,
        data: SiteData,
        cache: Cache,
        learners: Learners,
        writer: RunWriter,
        lineage: Lineage,
        progress: Progress,
    ) -> None:
        super().__init__(
            writer.run.site(name),
            writer.saver,
            name in lineage.recognised,
            partial(lineage.ledger_of, name, data),
            task=learners.task,
        )
        self.name, self._learners, self._writer, self._progress = name, learners, writer, progress
        self._handler = SiteHandler(name, data, cache, learners, self, progress)
        self._begun = False
        #: An error to raise for the site's operator, once the last reply has been delivered.
        self.final_error: WardroundError | None = None

    def handle(self, content: bytes) -> bytes:
        """Answer a request. A failure is raised, so that the request waits for the next `join`."""
        handler = self._handler
        reply = handler.handle(content)
        if isinstance(handler.error, WardroundError):
            raise handler.error
        if handler.error:
            raise WardroundError(
                f"{type(handler.error).__name__}: {handler.error}\nSee {handler.log_file}. The "
                "coordinator is not told why. The same command continues."
            ) from handler.error
        self.saver.wait()
        if handler.names and handler.names.disagreement:
            self.final_error = handler.names.disagreement
        return reply

    def before(self, request: requests.AnyRequest) -> None:
        if isinstance(request, requests.RequestWithPlan) and (agreed := self._writer.plan):
            for key, was, now in differences(agreed.content, request.plan):
                raise requests.refusal(
                    f"it changes the plan's {key} from {was!r} to {now!r} in the middle of the run"
                )
            if request.sizing != agreed.sizing:
                raise requests.refusal("it changes the planned values in the middle of the run")
        if isinstance(request, requests.Sums | requests.Admit | requests.Train):
            require_consent(self._learners.study, self.name, request.unhidden)
        if isinstance(request, requests.RequestWithModel):
            # A model is sent only once the run has begun, so the folder now belongs to that run.
            if not self._begun:
                plan = Plan(request.plan, {}, sizing=request.sizing)
                self._writer.begin(plan, self._learners.runtime, self._progress)
                self._begun = True
                self._announce_plan()
            if reason := request.rejected.get(self.name):
                self._handler.tell(f"The last round went on without this site: {reason}.")
        if isinstance(request, requests.Stop):
            advice = self._handler.advice if self.name in request.faulty else ""
            self.final_error = InputError(request.reason + (advice and f"\nAt this site: {advice}"))
        if isinstance(request, requests.Train):
            self._announce(request)
        if isinstance(request, requests.Sums | requests.Admit):
            unhidden = {p: sites for p, sites in request.unhidden.items() if self.name in sites}
            if unhidden:
                self._progress.warn(unhidden_parts(unhidden))

    def _announce_plan(self) -> None:
        federation, timing = self._learners.study.federation, self._handler.timing
        self._progress.say(on_plan(federation.model_dump(), self._learners.sizing))
        if timing:
            own = about(timing.of_all_rounds(federation))
            self._progress.say(f"This site should compute for {own}, and may wait for others.")

    def _announce(self, request: requests.Train) -> None:
        number, end = request.round, request.cool_down
        last = f"{end.last}, as validation has stopped gaining" if end else None
        self._progress.say(f"Round {number} of {last or self._learners.study.federation.rounds}")
        if number > 1 and not (self.name in request.late or (self.folder / STATE_FILE).exists()):
            self._progress.warn(
                f"{self._writer.run.folder} holds no earlier round, so this site's optimiser and "
                "local parts start afresh. Its data is the same as when the run began."
            )

    def keep_model(self, request: requests.Finish, model: GlobalModel) -> None:
        outcome, run = StudyOutcome.received(request, model), self._writer.run
        save_model(run.model, self._learners.study, self.task, outcome)
        write_json(run.folder / "details.json", outcome.details)
        self._writer.finish(outcome.metrics)
        if reason := request.set_aside.get(self.name):
            self.final_error = WardroundError(
                f"This site was set aside: {reason}. {self._handler.log_file} says what to look "
                f"at. The model of the other sites is in {run.model}."
            )
        elif (share := outcome.participation.get(self.name)) and not share["rounds"]:
            self.final_error = WardroundError(
                "This site did not train the model, as none of its updates was used. The last "
                f"time, {share['rejection']}. The model of the other sites is in {run.model}."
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
