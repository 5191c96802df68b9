"""One hospital's side of a study. Its replies are all that ever leaves the site."""

import datetime
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import torch

from wardround.core.cache import Cache
from wardround.core.privacy.min_patients import is_uncounted
from wardround.core.privacy.statements import AFTER_A_RESTART
from wardround.core.progress import Progress
from wardround.core.seeds import seeded
from wardround.core.study.outputs import unlisted_key
from wardround.core.task import Json, Scores, SiteData, Split
from wardround.core.task_abilities import CommissioningLearner, SelfCheckingData
from wardround.federation import requests
from wardround.federation.aggregation.masked import MaskedUpload
from wardround.federation.aggregation.masking.masker import Masker
from wardround.federation.aggregation.plain import PlainUpload
from wardround.federation.differential_privacy.private_site import NoiselessSite, PrivateSite
from wardround.federation.faults.setting_aside import WAY_BACK, why_not_without
from wardround.federation.learners import Learners
from wardround.federation.messages import Message
from wardround.federation.output_names import OwnNames, on_late_names
from wardround.federation.replies import Timing
from wardround.federation.requests import AnyRequest, parse_request, refusal
from wardround.federation.saver import Saver
from wardround.federation.site.auditing import agreement_at, without_own_update
from wardround.federation.site.disclosure import Disclosure
from wardround.federation.site.planned_values import require_own_count, require_own_values
from wardround.federation.site.prepared import PreparedSite
from wardround.federation.site.rehearsal import rehearse
from wardround.federation.site.state import STATE_FILE, SiteState
from wardround.federation.site.trained_on import DataGuard
from wardround.federation.site.training import SiteTrainer
from wardround.federation.study_state import GlobalModel

_GENERAL_ADVICE = (
    "Run `wardround check`, and see on its contact sheet whether each scan looks right and has its "
    "own labels. If an update was too long, suspect extreme values in the data, or the hardware."
)


@dataclass
class SiteHost:
    """The hooks through which `train` and `join` each adapt a site."""

    #: The site's private folder.
    folder: Path
    saver: Saver
    #: Whether an ancestor of the model learnt from this site's data.
    trained_earlier: bool = False
    #: Finds the ledger of what the site spent on the model's ancestors, if it spent anything.
    earlier_ledger: Callable[[], Path | None] = lambda: None
    #: Whether `show_test` writes pages. Without them, no commissioning report is worked out.
    writes_pages: ClassVar[bool] = False

    def before(self, request: AnyRequest) -> None:
        """Called before each request is carried out. It may raise to refuse the request."""

    def show_test(
        self, scores: Scores, patients: Sequence[str], calibration: Json, min_patients: int
    ) -> None:
        """Called with the test's scores and each case's patient, which stay at the site."""

    def keep_model(self, request: requests.Finish, model: GlobalModel) -> None:
        """Called with the final model, if the coordinator is on another machine."""


class SiteHandler:
    def __init__(
        self,
        name: str,
        data: SiteData,
        cache: Cache,
        learners: Learners,
        host: SiteHost,
        progress: Progress,
    ) -> None:
        study, folder, saver = learners.study, host.folder, host.saver
        self.name, self.log_file = name, folder / "log.txt"
        #: The last failure, for the site's own operator.
        self.error: Exception | None = None
        self._data, self._cache, self._learners, self._host = data, cache, learners, host
        self._progress = progress.about(name)
        self._trains = name in study.training_sites
        self._fault = data.fault() if isinstance(data, SelfCheckingData) else None
        #: What the site's operator should look at, if the site is found faulty.
        self.advice = self._fault.advice if self._fault else ""
        #: The sites that are set aside and the number of restarts, which `_upload` was made for.
        self._course: tuple[set[str], int] = set(), 0
        self._upload = self._new_upload()
        self._privacy = NoiselessSite()
        if self._trains and study.privacy.epsilon:
            self._privacy = PrivateSite(
                study.privacy.epsilon, data, folder, saver, host.earlier_ledger
            )
        self._disclosure = Disclosure(data, study.privacy)
        self._state = SiteState(folder / STATE_FILE, saver)
        self._trainer = SiteTrainer(
            name, self._state, self._privacy, self._disclosure, self._progress
        )
        self.data_guard = DataGuard(name, data, folder, self._state, self._disclosure.seal)
        self.names: OwnNames | None = None
        if self._trains and (key := unlisted_key(study, learners.task)):
            self.names = OwnNames(name, data.summary(study.privacy.min_patients)[key], study, key)
        self._prepared: PreparedSite | None = None
        self.timing: Timing | None = None
        #: The hash of the global model that the coordinator sent last, and that model.
        self._model_sha256, self._model = "", GlobalModel({})
        for note in data.notes:
            self.log(note)

    def handle(self, content: bytes) -> bytes:
        """Answer one request. If that fails, the reply says so and `error` says why."""
        self.error = None
        try:
            message = Message.decode(content)
            request = parse_request(message.body)
            self._follow_sizing(request)
            self._refuse_outside_study(request)
            if self._has_model(request, message):
                reply = self._answer(request)
            else:
                reply = Message({"lacks_model": True})
            self.log(f"{request.ask}: {len(content)} bytes in, {len(reply.encode())} bytes out")
        except Exception as error:
            # An error's text may name a patient's file, so it stays in the site's own log.
            self.error, reply = error, Message({"failed": True})
            self.log(traceback.format_exc())
        return reply.encode()

    def _answer(self, request: AnyRequest) -> Message:
        if self._trains:
            self.data_guard.require_same_data(request)
        self._host.before(request)
        if isinstance(request, requests.RequestWithPlan):
            self._follow(request)
        match request:
            case requests.BlindNames() if self.names:
                return self.names.blinded()
            case requests.CompareNames() if self.names:
                return self.names.blind_again(request.names)
            case requests.StrayNames() if self.names:
                return self.names.note_stray(request)
            case requests.Describe():
                on_gpu = self._learners.runtime.on_gpu
                return Message(self._disclosure.summary(self._fault, on_gpu).model_dump())
            case requests.Prepare() if self.name in request.set_aside:
                advice = self.advice or _GENERAL_ADVICE
                if self._state.exists and not self._upload.is_readable:
                    advice += f" {AFTER_A_RESTART}"
                self.tell(
                    f"This site is set aside: {request.set_aside[self.name]}. {advice} {WAY_BACK}"
                )
                return Message({})
            case requests.Prepare():
                prepared = self._prepare(request.plan)
                return Message(prepared.readiness().model_dump() if self._trains else {})
            case requests.Sums():
                if request.restarts:
                    self._learners.forget_training(request.plan)
                return self._upload.sums(self._privacy.sums(self._prepare(request.plan)))
            case requests.Admit():
                return self._admit(request)
            case requests.Rehearse():
                return self._rehearse(self._prepare(request.plan))
            case requests.Train():
                require_own_count(self.name, self._disclosure.cases, request)
                return self._trainer.train(
                    self._prepare(request.plan), self._model, request, self._upload
                )
            case requests.MaskingStep():
                return self._upload.take_step(request)
            case requests.Validate():
                return self._score("val", request)
            case requests.Audit():
                return self._audit(request)
            case requests.Stop():
                return Message({})
            case requests.Test():
                return self._score("test", request)
            case requests.Finish():
                self._host.keep_model(request, self._model)
                return Message({})
        raise refusal(f"it asks for {request.ask!r}, which this study has no place for now")

    def _follow_sizing(self, request: AnyRequest) -> None:
        learners = self._learners
        if isinstance(request, requests.RequestWithPlan) and request.sizing != learners.sizing:
            require_own_values(learners, request)
            learners.follow(request.sizing)

    def _refuse_outside_study(self, request: AnyRequest) -> None:
        study = self._learners.study
        rounds = study.federation.rounds
        if not (self._trains or request.for_external_sites):
            raise refusal(f"it asks for {request.ask!r} of a site with the role 'external'")
        if isinstance(request, requests.Train) and not 1 <= request.round <= rounds:
            raise refusal(f"it asks for round {request.round}, and this site's study has {rounds}")
        if isinstance(request, requests.Train) and (end := request.cool_down):
            is_allowed = study.federation.stop_early and not study.privacy.epsilon
            if not (is_allowed and 0 < end.after < request.round <= end.last <= rounds):
                raise refusal("it asks for an early end that this site's study does not allow")

    def _follow(self, request: requests.RequestWithPlan) -> None:
        """Mask among the sites that still train, if they are enough."""
        study, faulty = self._learners.study, set(request.set_aside)
        if self._course == (faulty, request.restarts):
            return
        possible = faulty <= set(study.training_sites) and request.restarts <= len(faulty)
        if not possible or (
            faulty and (why_not_without(study, faulty) or study.federation.faulty_sites == "keep")
        ):
            raise refusal("it sets aside sites that this study cannot do without")
        self._course = faulty, request.restarts
        self._upload = self._new_upload()

    def _new_upload(self) -> PlainUpload:
        study, (faulty, restarts) = self._learners.study, self._course
        if not study.privacy.secure_aggregation:
            return PlainUpload()
        record = self._host.folder / (f"unmasked-{restarts}.json" if restarts else "unmasked.json")
        return MaskedUpload(Masker(self.name, study.without(faulty), record, self._host.saver))

    def _has_model(self, request: AnyRequest, message: Message) -> bool:
        """Keep the request's model, if it is attached. Return False if a needed one is missing."""
        if isinstance(request, requests.RequestWithModel) and request.model != self._model_sha256:
            if not message.tensors:
                return False
            self._privacy.require_named_model(message.tensors, request.model)
            self._model_sha256 = request.model
            self._model = self._learners.one_copy(request.model, message.tensors)
        return True

    def _prepare(self, plan: Json) -> PreparedSite:
        built = self._learners.for_plan(plan)
        if self._prepared is None or self._prepared.built is not built:
            data = built.learner.prepare(self._data, self._cache, self._progress)
            self._prepared = PreparedSite(plan, built, data, self._learners, self._data.fingerprint)
        return self._prepared

    def _admit(self, request: requests.Admit) -> Message:
        if self.name in request.sites:
            if key := self._learners.task.outputs_key:
                own = self._data.summary(self._learners.study.privacy.min_patients)[key]
                if note := on_late_names(own, request.plan[key], key):
                    self.tell(note)
            self._privacy.join_late()
        state = self._state.read().body
        trained = state.get("round", 0) if state.get("restarts", 0) == request.restarts else 0
        return Message(self._disclosure.admission(self._fault, trained).model_dump())

    def _rehearse(self, prepared: PreparedSite) -> Message:
        """It is done once, and a failure only leaves the run without an expected time."""
        try:
            validates = self._disclosure.allows("val")
            self.timing = self.timing or rehearse(prepared, self._privacy, validates)
        except Exception:
            self.log(traceback.format_exc())
        return Message(self.timing.model_dump() if self.timing else {"failed": True})

    def _score(self, split: Split, request: requests.Validate | requests.Test) -> Message:
        prepared, study = self._prepare(request.plan), self._learners.study
        patients, scores = self._data.patients(split), Scores({})
        # However few the test patients, the site's own operator gets to see their results.
        if self._disclosure.allows(split) or (split == "test" and patients):
            prepared.load_model(self._model, self._state.read(("local/",)).tensors)
            prepared.learner.model.eval()
            minimum = study.privacy.min_patients
            with torch.no_grad(), seeded(study.seed, self.name, split):
                scores = prepared.learner.score(prepared.data, split, request.calibration, minimum)
                is_shown = split == "test" and self._host.writes_pages
                if is_shown and isinstance(prepared.learner, CommissioningLearner):
                    scores = prepared.learner.commission(
                        prepared.data, split, scores, minimum, self._model_sha256, self._progress
                    )
                if split == "test":
                    self._host.show_test(scores, patients, request.calibration, minimum)
        if uncounted := [
            name for name, value in scores.metrics.items() if is_uncounted(name, value)
        ]:
            self.log(f"Taken to be of one patient, as they are no SubgroupFigure: {uncounted}")
        report = self._disclosure.score_report(split, scores, self._host.trained_earlier)
        return Message(report.model_dump())

    def _audit(self, request: requests.Audit) -> Message:
        prepared, model = self._prepare(request.plan), self._model
        state = self._state.read(("local/",))
        if (state.body.get("round"), state.body.get("restarts", 0)) == (
            request.round,
            request.restarts,
        ):
            update = self._state.last_reply().tensors
            model = without_own_update(prepared, self.name, model, update, request.weights)
        prepared.load_model(model, state.tensors)
        prepared.learner.model.eval()
        with torch.no_grad(), seeded(self._learners.study.seed, self.name, "audit"):
            agreement = agreement_at(prepared, self._data, request.outputs)
        fault = agreement.fault if agreement else None
        self.advice = fault.advice if fault else (agreement.hint if agreement else "")
        # With noise the coordinator is not told, so nobody else would say it.
        if fault and self._privacy.adds_noise:
            self.tell(f"This site's labels may be wrong. {fault.advice}")
        return Message(self._disclosure.audit_report(agreement).model_dump())

    def tell(self, text: str) -> None:
        self.log(text)
        self._progress.warn(text)

    def log(self, text: str) -> None:
        with self.log_file.open("a", encoding="utf-8", errors="backslashreplace") as log:
            print(datetime.datetime.now().isoformat(timespec="seconds"), text, file=log)
