"""One hospital's side of a study. Its replies are all that ever leaves the site."""

import datetime
import math
import traceback
from collections.abc import Callable, Sequence
from pathlib import Path

import torch

from wardround.core.cache import Cache
from wardround.core.cases.patient_ids import count_patients, is_guessed
from wardround.core.errors import InputError
from wardround.core.parts import (
    Tensors,
    all_finite,
    assign,
    group,
    sha256_of,
    snapshot,
    tensors_of,
    under,
)
from wardround.core.progress import Progress
from wardround.core.seeds import digest, seeded
from wardround.core.statistics.intervals import bootstrap, variance_of
from wardround.core.study import Study
from wardround.core.study.outputs import unlisted_key
from wardround.core.task import SPLITS, Json, Scores, SiteData, Split, Trained
from wardround.core.work import LocalWork
from wardround.federation.aggregation.masking.masker import STEPS, Masker
from wardround.federation.aggregation.updates import UpdateFormat
from wardround.federation.differential_privacy.private_site import PrivateSite
from wardround.federation.learners import Learners
from wardround.federation.messages import (
    Description,
    Details,
    Message,
    Readiness,
    ScoreReport,
    TrainingReport,
)
from wardround.federation.output_names import NAME_STEPS, OwnNames
from wardround.federation.saver import Saver
from wardround.federation.site.state import SiteState, optimisers_state, restore_optimisers
from wardround.federation.site.trained_on import RECORD_FILE, TrainedOn, changed_data

_DIVERGED = Message({"diverged": True})


class SiteHandler:
    def __init__(
        self,
        name: str,
        study: Study,
        data: SiteData,
        folder: Path,
        cache: Cache,
        saver: Saver,
        learners: Learners,
        progress: Progress,
    ) -> None:
        self.name = name
        self.log_file = folder / "log.txt"
        #: The last failure, for the site's own operator.
        self.error: Exception | None = None
        #: Is shown the test's scores and each case's patient, which stay at the site.
        self.on_test: Callable[[Scores, Sequence[str]], None] = lambda scores, patients: None
        #: Whether an ancestor of the model learnt from this site's data.
        self.trained_earlier = False
        self._cache = cache
        self._study = study
        self._data = data
        self._cases = len(data.patients("train"))
        self._patients = {split: count_patients(data.patients(split)) for split in SPLITS}
        self._learners = learners
        self._progress = progress.about(name)
        self._state = SiteState(folder / "state.safetensors", saver)
        masked = study.privacy.secure_aggregation
        self._masker = Masker(name, study, folder / "unmasked.json", saver) if masked else None
        epsilon = study.privacy.epsilon if name in study.training_sites else None
        self._private = PrivateSite(study, epsilon, data, folder, saver) if epsilon else None
        self._plan: Json | None = None
        self._held_sha256 = ""
        self._held_model: Tensors = {}
        if self._state.read().body.get("data", data.fingerprint) != data.fingerprint:
            raise changed_data(name)
        self._record_file, self._data_is_recorded = folder / RECORD_FILE, False
        self._names: OwnNames | None = None
        if name in study.training_sites and (key := unlisted_key(study, learners.task)):
            self._names = OwnNames(name, data.summary(study.privacy.min_patients)[key], study, key)
        for note in data.notes:
            self._log(note)

    def handle(self, content: bytes) -> bytes:
        try:
            request = Message.decode(content)
            reply = self._answer(request).encode()
            self._log(f"{request.body['ask']}: {len(content)} bytes in, {len(reply)} bytes out")
        except Exception as error:
            # An error's text may name a patient's file, so it stays in the site's own log.
            self.error = error
            self._log(traceback.format_exc())
            return Message({"failed": True}).encode()
        return reply

    def record_data(self) -> None:
        """From now on, the site takes part in this run with this data only."""
        TrainedOn.of(self.name, self._data).write(self._record_file)
        self._data_is_recorded = True

    def _require_same_data(self, body: Json) -> None:
        """A new folder holds no state to compare with, so there the coordinator's seal decides."""
        if self._data_is_recorded or self.name not in self._study.training_sites:
            return
        if body["ask"] == "sums" or (body["ask"] == "train" and body["round"] == 1):
            self.record_data()
        elif body["ask"] in ("train", "validate", "test"):
            if self._record_file.exists():
                if TrainedOn.read(self._record_file).fingerprint != self._data.fingerprint:
                    raise changed_data(self.name)
            elif not self._state.exists:
                if (seal := body.get("seals", {}).get(self.name)) is None:
                    raise changed_data(self.name, "cannot be checked, as this --out is a new one")
                if seal != self._seal():
                    raise changed_data(self.name)
            self.record_data()

    def _seal(self) -> str | None:
        """None if it would rest on few patients, or leave outside privacy.epsilon's guarantee."""
        shown = self._may_report("train") and not self._private
        return digest("seal", self._data.fingerprint)[:16] if shown else None

    def _answer(self, request: Message) -> Message:
        body = request.body
        if "model" in body and body["model"] != self._held_sha256:
            if not request.tensors:
                return Message({"lacks_model": True})
            # Otherwise two models could be trained with one draw of noise, and be paid for once.
            if self._private and sha256_of(request.tensors) != body["model"]:
                raise InputError("The coordinator is refused: its model is not the one it names.")
            self._held_sha256 = body["model"]
            self._held_model = self._learners.one_copy(body["model"], request.tensors)
        return self._do(body)

    def _do(self, body: Json) -> Message:
        self._require_same_data(body)
        if "plan" in body and body["plan"] != self._plan:
            built = self._learners.for_plan(body["plan"])
            self._learner, self._untrained_local = built.learner, built.untrained_local
            self._prepared = self._learner.prepare(self._data, self._cache, self._progress)
            self._plan = body["plan"]
        match body["ask"]:
            case "describe":
                summary = self._data.summary(self._study.privacy.min_patients)
                cases = self._count(self._cases)
                return Message(
                    Description(cases=cases, summary=summary, seal=self._seal()).model_dump()
                )
            case step if step in NAME_STEPS and self._names:
                return self._names.answer(body)
            case "prepare":
                return Message(self._readiness().model_dump())
            case "sums":
                return self._sums(body["plan"])
            case "train":
                return self._offered(self._train(body["round"], body["plan"]))
            case step if step in STEPS and self._masker:
                return self._masker.answer(body)
            case "validate":
                return self._score("val", body["calibration"])
            case "test":
                return self._score("test", body["calibration"])
        raise ValueError(f"unknown request {body['ask']!r}")

    def _readiness(self) -> Readiness:
        if self._masker is None or self.name not in self._study.training_sites:
            return Readiness()
        learner, minimum = self._learner, self._study.privacy.min_patients
        shared = {part for part, sharing in learner.parts.items() if sharing == "shared"}
        return Readiness(
            trained_parts=sorted(
                shared.difference(learner.untrained_parts(self._prepared, minimum))
            ),
            trained_outputs=list(learner.trained_outputs(self._prepared)),
        )

    def _sums(self, plan: Json) -> Message:
        sums = (
            self._private.sums(self._learner, self._prepared, plan)
            if self._private
            else self._learner.sums(self._prepared, self._study.privacy.min_patients)
        )
        if self._masker is None:
            return Message({}, sums)
        if not all(map(all_finite, sums.values())):  # once masked, nobody else could check them
            return _DIVERGED
        shapes = {name: torch.zeros_like(tensor) for name, tensor in sums.items()}
        offer = self._masker.offer(0, sums, set(), lambda: sums)
        return Message({"offer": offer.model_dump()}, shapes)

    def _offered(self, trained: Message) -> Message:
        """With secure aggregation, the update stays here until its mask is agreed on."""
        if self._masker is None or trained is _DIVERGED:
            return trained
        offer = self._masker.offer(
            trained.body["round"],
            trained.tensors,
            UpdateFormat.of(self._learner, "fp32").parameters,
            lambda: self._state.last_reply().tensors,
        )
        return Message(trained.body | {"offer": offer.model_dump()})

    def _train(self, round_number: int, plan: Json) -> Message:
        before = self._state.read(("optimiser/", "local/", "residual/"))
        asked = {"round": round_number, "model": self._held_sha256, "data": self._data.fingerprint}
        if before.body == asked:
            return self._state.last_reply()
        if round_number <= before.body.get("round", 0):
            raise InputError(
                f"The coordinator asks for round {round_number} anew, but this site has trained "
                f"round {before.body['round']}. Was its run folder put back from an older copy?"
            )
        learner, federation = self._learner, self._study.federation
        shared = self._load_model(before.tensors)
        optimisers = learner.optimisers()
        restore_optimisers(optimisers, group("optimiser", before.tensors))
        self._learners.loaded_sha256 = None
        learner.model.train()
        with (
            seeded(self._study.seed, self.name, round_number) as rng,
            self._progress.bar(f"Round {round_number}", 1) as advance,
        ):
            work = LocalWork(
                federation,
                round_number,
                self._learners.runtime,
                rng,
                self._anchors(),
                advance,
                self._study.privacy.min_patients,
            )
            if self._private:
                start = self._held_model | before.tensors
                work = self._private.work(work, learner, self._prepared, plan, start)
            trained = learner.train(self._prepared, optimisers, work)

        update_format = UpdateFormat.of(learner, federation.compression)
        if self._private:  # a buffer would hold statistics that no noise covers
            shared |= {n: self._held_model[n] for n in shared.keys() - update_format.parameters}
        update, residual = update_format.pack(
            self._held_model, shared, group("residual", before.tensors)
        )
        report = self._report(work, trained)
        reply = Message(report.model_dump(), update)
        # A diverged round is not kept: the coordinator rejects it, and a retry starts clean.
        if all(all_finite(tensor) for tensor in update.values()):
            kept = (
                under("optimiser", optimisers_state(optimisers))
                | under("local", snapshot(tensors_of(learner, "local")))
                | under("residual", residual)
            )
            self._state.write(Message(asked, kept), reply.encode())
        # Where it is NaN would tell of the patients beyond the noise, and a mask would hide it.
        elif self._private or self._masker:
            return _DIVERGED
        return reply

    def _report(self, work: LocalWork, trained: Trained) -> TrainingReport:
        figures: Json
        if self._private:
            idle = self._learner.untrained_parts(self._prepared, work.min_patients)
            by_part = {part: work.examples * (part not in idle) for part in self._learner.parts}
            ledger = self._private.ledger
            figures = {"loss": None, "epsilon": ledger.epsilon, "delta": ledger.delta}
        else:
            by_part, loss = dict(trained.examples), float(torch.stack(work.losses).float().mean())
            figures = {
                "loss": self._if_reportable(loss),
                "uncertainty": self._if_reportable(trained.uncertainty),
            }
        return TrainingReport(
            round=work.round,
            cases=self._count(self._cases),
            examples=self._count(work.examples),
            examples_by_part={part: self._count(n) for part, n in by_part.items()},
            **figures,
        )

    def _score(self, split: Split, calibration: Json) -> Message:
        report = ScoreReport(metrics={}, merit=None, evidence={})
        patients = self._data.patients(split)
        # However few the test patients, the site's own operator gets to see their results.
        if self._may_report(split) or (split == "test" and patients):
            self._load_model(self._state.read(("local/",)).tensors)
            self._learner.model.eval()
            minimum = self._study.privacy.min_patients
            with torch.no_grad(), seeded(self._study.seed, self.name, split):
                scores = self._learner.score(self._prepared, split, calibration, minimum)
                if split == "test":
                    self.on_test(scores, patients)
            if self._may_report(split):
                details = (
                    _details(scores, patients, self.trained_earlier) if split == "test" else None
                )
                report = ScoreReport(
                    metrics=scores.metrics,
                    merit=scores.merit,
                    evidence=scores.evidence if split == "val" else {},
                    details=details,
                )
        return Message(report.model_dump())

    def _count(self, exact: int) -> int:
        """A site of too few patients still needs a weight, so its counts are rounded up."""
        step = 1 if self._may_report("train") else self._study.privacy.min_patients
        return math.ceil(exact / step) * step

    def _if_reportable(self, figure: float | None) -> float | None:
        usable = figure is not None and math.isfinite(figure) and self._may_report("train")
        return figure if usable else None

    def _may_report(self, split: Split) -> bool:
        if split == "val" and self._study.privacy.epsilon:
            return False  # it would choose the round and the thresholds, and so be in the model
        return self._patients[split] >= self._study.privacy.min_patients

    def _load_model(self, state: Tensors) -> Tensors:
        """Overwrite all that another site may have left in the learner."""
        shared = tensors_of(self._learner, "shared")
        if self._learners.loaded_sha256 != self._held_sha256:
            assign(shared, self._held_model)
            self._learners.loaded_sha256 = self._held_sha256
        assign(tensors_of(self._learner, "local"), group("local", state) or self._untrained_local)
        return shared

    def _anchors(self) -> dict[torch.Tensor, torch.Tensor]:
        if self._study.federation.algorithm != "fedprox":
            return {}
        return {
            parameter: parameter.detach().clone()
            for name, parameter in self._learner.model.named_parameters()
            if name in self._held_model
        }

    def _log(self, text: str) -> None:
        with self.log_file.open("a", encoding="utf-8", errors="backslashreplace") as log:
            print(datetime.datetime.now().isoformat(timespec="seconds"), text, file=log)


def _details(scores: Scores, patients: Sequence[str], trained_earlier: bool) -> Details | None:
    if scores.review is None or all(value is None for value in scores.metrics.values()):
        return None
    count = len(set(patients))
    variances = {
        name: variance_of(draws, count)
        for name, draws in bootstrap(
            scores.review.resample, patients, scores.review.decisive_patients()
        ).items()
        if scores.metrics.get(name) is not None
    }
    return Details(
        patients=count,
        cases_as_patients=any(map(is_guessed, patients)),
        trained_earlier=trained_earlier,
        variances=variances,
        plots=list(scores.review.plots()),
    )
