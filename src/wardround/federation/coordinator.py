"""The coordinator's side of a study. Start with `Coordinator.run_round`.

Before round 1 it agrees on a plan with the sites. After the last round, they test the best model.
"""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

from wardround.core.parts import Tensors, part_of
from wardround.core.progress import Progress
from wardround.core.statistics.site_means import mean_metrics, metrics_by_site
from wardround.core.study import Study
from wardround.core.study.outputs import unlisted_key
from wardround.core.study.sizing import Sizing, plan_sizing, sized
from wardround.core.task import Json, Task
from wardround.federation import requests
from wardround.federation.admission import admit
from wardround.federation.aggregation.masked import MaskedAggregation
from wardround.federation.aggregation.plain import PlainAggregation
from wardround.federation.aggregation.updates import UpdateFormat
from wardround.federation.aggregation.weighting import part_weights
from wardround.federation.faults import update_lengths
from wardround.federation.faults.audits import is_audited, suspects, verdict
from wardround.federation.faults.collapse import has_collapsed
from wardround.federation.faults.setting_aside import FaultFound, FaultyStudyError, why_not_without
from wardround.federation.link import Answers, Link, Question
from wardround.federation.messages import WHOLE, Engine, Weights
from wardround.federation.output_names import require_agreement
from wardround.federation.replies import (
    AuditReport,
    Offering,
    Readiness,
    Ready,
    ScoreReport,
    SiteSummary,
    Timing,
    TrainingReport,
)
from wardround.federation.round_record import round_record
from wardround.federation.study_state import Candidate, GlobalModel, Plan, State, Validation
from wardround.federation.validation_trend import cool_down_after, is_as_good


class Coordinator:
    def __init__(
        self,
        study: Study,
        task: Task,
        engine: Engine,
        progress: Progress,
        plan: Plan | None,
        folder: Path,
        earlier_options: Json | None = None,
    ) -> None:
        """Give `plan` to resume a run. Updates that do not fit in memory wait in `folder`.

        `earlier_options` are those of the model in `start_from`.
        """
        self._whole_study, self._task, self._progress = study, task, progress
        self._engine, self._folder, self._earlier_options = engine, folder, earlier_options or {}
        self._guards = study.federation.faulty_sites == "set-aside"
        #: Why sites were left out of the last round. Each is told with its next request.
        self._rejected: dict[str, str] = {}
        if plan:
            self._leave_out(plan.set_aside, plan.sizing)
        self.plan = plan or self._make_plan()

    def run_round(self, state: State, update_format: UpdateFormat) -> tuple[State, Json]:
        """Run the round after `state`. Return the next state, and its line for rounds.jsonl.

        It raises FaultFound if a site's update or data turns out to be faulty.
        """
        started, number = time.perf_counter(), state.round + 1
        is_last = number == state.last_round(self._study.federation.rounds)
        parts = sorted({part_of(name) for name in state.model.tensors})
        self._link.reset_byte_counts()

        # 1. Ask each site to train the model on its own data, and 2. judge each reply as it comes.
        request = requests.Train(**self._context(), round=number, cool_down=state.cool_down)
        judge = partial(self._judge, number, parts)
        question = Question(f"round {number}", request, TrainingReport, state.model, judge)
        trained = self._aggregation.ask_for_updates(question, update_format)

        # 3. Weigh the sites, and 4. add the weighted mean of their updates to the model. Weighing
        # is passed as a function, because a site may still drop out while a masked sum is made.
        too_long = self._judge_lengths(number, trained.replies, state)
        weigh = partial(self._weigh, parts, too_long)
        model, weights = self._aggregation.add_updates(question, trained, weigh, update_format)
        self._rejected = {}  # the sites have now been told of the last round

        # 5. Validate the new model at the sites, and keep it if it is the best so far.
        validated, candidate = self._validate(number, model, is_last)
        best = candidate.or_better(state.best) if candidate else state.best
        incidents: Json = {"set_aside": self.plan.set_aside, "shortened": sorted(too_long)}
        main_metric = next(iter(self._task.metrics.values()))
        if self._guards and candidate and best and has_collapsed(candidate, best, main_metric):
            model, incidents["went_back_to"] = best.model, best.round
        elif is_last and candidate and best and self._study.federation.prefer_last_round:
            best = candidate if is_as_good(candidate, best, state.validations) else best

        # If validation has stopped gaining, the run ends early, after a few rounds to cool down.
        validations, cool_down = state.validations, state.cool_down
        if candidate:
            validations += (Validation(number, candidate.merits),)
            if not cool_down and (
                cool_down := cool_down_after(validations, self._study.federation)
            ):
                incidents["stops_after"] = cool_down.last

        # In a few rounds, the sites also compare the model with their own labels.
        audits, doubted = self._audit(
            number, model, {} if "went_back_to" in incidents else weights, state.doubted, is_last
        )
        self._rejected = trained.rejected

        record: Json = {"round": number, "sha256": model.sha256}
        record |= round_record(trained, validated, audits, weights, self._link, self._task.metrics)
        record |= {key: value for key, value in incidents.items() if value}
        record["seconds"] = round(time.perf_counter() - started, 3)
        usual_length = update_lengths.usual_length(trained.replies, state.usual_length)
        return State(number, model, best, usual_length, doubted, validations, cool_down), record

    def _judge(
        self, number: int, parts: list[str], site: str, report: TrainingReport, update: Tensors
    ) -> str | None:
        """Return why a report is impossible, or None. The aggregation checks the update itself."""
        if report.round != number:
            return f"it is for round {report.round}"
        if report.cases != self.plan.cases[site]:
            return f"it counts {report.cases} cases, but began with {self.plan.cases[site]}"
        for part in parts:
            if not 0 <= report.examples_by_part.get(part, -1) <= report.examples:
                return f"its count of examples for the part '{part}' is impossible"
        return None

    def _judge_lengths(
        self, number: int, reports: Mapping[str, TrainingReport], state: State
    ) -> dict[str, float]:
        """Return by what factor each update that is too long must be shortened."""
        too_long = update_lengths.too_long(reports, state.usual_length) if self._guards else {}
        # With privacy.epsilon, no budget is left to start again, so a faulty update is shortened.
        if (faulty := update_lengths.faulty(too_long)) and not self._study.privacy.epsilon:
            raise FaultFound(faulty, number)
        return too_long

    def _weigh(
        self, parts: list[str], too_long: Mapping[str, float], reports: Mapping[str, TrainingReport]
    ) -> Weights:
        """Each site's share in each part. A part that nobody has a share in stays as it is."""
        weights = part_weights(reports, [WHOLE, *parts], self._study.federation)
        for part in self._aggregation.held_back(parts, reports, self.plan):
            weights[part] = {}
        return update_lengths.shortened(weights, too_long)

    def _validate(
        self, number: int, model: GlobalModel, is_last: bool
    ) -> tuple[Answers[ScoreReport], Candidate | None]:
        """If this round is validated, return the sites' scores and what they say of the model."""
        if number % self._study.federation.validate_every and not is_last:
            return Answers(), None
        # Thresholds are chosen from this validation, so the sites get those of no evidence.
        request = requests.Validate(**self._context(), calibration=self._task.calibrate([]))
        question = Question(f"the validation of round {number}", request, ScoreReport, model)
        answers = self._link.ask_enough(self._study.training_sites, question)
        merits = {site: r.merit for site, r in answers.replies.items() if r.merit is not None}
        evidence = [report.evidence for report in answers.replies.values() if report.evidence]
        score = mean_metrics([r.metrics for r in answers.replies.values()]).get(
            next(iter(self._task.metrics))
        )
        return answers, Candidate(number, model, merits, self._task.calibrate(evidence), score)

    def _audit(
        self,
        number: int,
        model: GlobalModel,
        weights: Weights,
        doubted: tuple[str, ...],
        is_last: bool,
    ) -> tuple[dict[str, AuditReport], tuple[str, ...]]:
        """If this round is audited, return the sites' reports, and those that are now in doubt."""
        sites, rounds = self._study.training_sites, self._study.federation.rounds
        if not (self._guards and len(sites) > 1 and (is_last or is_audited(number, rounds))):
            return {}, doubted
        # The other sites can say nothing of a label that few of them have.
        trainers = self.plan.trainers_of("trained_outputs")
        outputs = [name for name in trainers if 2 * len(trainers[name]) > len(sites)]
        request = requests.Audit(**self._context(), round=number, weights=weights, outputs=outputs)
        question = Question(f"the audit of round {number}", request, AuditReport, model)
        reports = self._link.ask_enough(sites, question).replies
        if found := verdict(reports, weights.get(WHOLE, {}), doubted, by_skill=number > 1):
            raise FaultFound(found, number)
        return reports, tuple(suspects(reports)) if number == 1 else ()

    def set_aside(self, found: FaultFound) -> None:
        """Plan to start again without the faulty sites, or raise FaultyStudyError."""
        set_aside = self.plan.set_aside | found.reasons
        self._leave_out(set_aside, self.plan.sizing)
        restarts, late = self.plan.restarts + 1, dict.fromkeys(self.plan.late, 1)
        self.plan = replace(self.plan, set_aside=set_aside, restarts=restarts, late=late)
        self.plan, self._rejected = (
            replace(self.plan, unhidden=self._aggregation.unhidden(self.plan)),
            {},
        )
        news = requests.Prepare(**self.plan.for_requests())
        self._link.tell(found.reasons, Question("the restart", news, Ready))

    def admit(self, sites: Iterable[str], state: State | None, *, was_masked: bool) -> None:
        """Take in sites that were added to the study. An external one is only needed to test."""
        if late := [site for site in sites if site in self._study.training_sites]:
            self.plan = admit(late, self.plan, state, self._aggregation, was_masked=was_masked)

    def _leave_out(self, set_aside: Mapping[str, str], sizing: Sizing | None = None) -> None:
        """From now on, train without these sites. If too few are left, tell all and stop."""
        if obstacle := why_not_without(self._whole_study, set_aside):
            error = FaultyStudyError(set_aside, obstacle)
            question = Question(
                "the stop", requests.Stop(reason=str(error), faulty=error.sites), Ready
            )
            self._link.tell(self._whole_study.sites, question)
            raise error
        self._study = sized(self._whole_study, sizing).without(set_aside)
        self._link: Link = Link(self._engine, self._study, self._progress)
        kind = MaskedAggregation if self._study.privacy.secure_aggregation else PlainAggregation
        self._aggregation = kind(self._link, self._study, self._folder)

    def _context(self) -> Json:
        """The fields that every request about a model repeats."""
        return self.plan.for_requests() | {"seals": self.plan.seals, "rejected": self._rejected}

    def _make_plan(self) -> Plan:
        self._leave_out({})  # a site may have mended its data
        if key := unlisted_key(self._study, self._task):
            require_agreement(self._link, self._study, key)
        # Every site must answer, so that the plan does not depend on who happened to be there.
        question = Question("planning", requests.Describe(), SiteSummary)
        replies = self._link.ask(self._study.training_sites, question).from_all(question.stage)
        faults = {
            s: f"before round 1, {r.fault}" for s, r in replies.items() if r.fault and self._guards
        }
        self._leave_out(faults)
        sound = {site: replies[site] for site in self._study.training_sites}
        counts = {site: reply.cases for site, reply in sound.items()}
        on_gpu = all(reply.on_gpu for reply in sound.values())
        sizing = plan_sizing(self._whole_study, self._task, counts, on_gpu, self._earlier_options)
        self._leave_out(faults, sizing)
        content = self._task.plan(self._study.options, {s: r.summary for s, r in sound.items()})
        cases = {site: reply.cases for site, reply in replies.items()}
        seals = {site: reply.seal for site, reply in replies.items() if reply.seal}
        return Plan(content, cases, seals=seals, set_aside=faults, sizing=sizing)

    def prepare(self) -> None:
        """Have the sites prepare their data. If one changes it meanwhile, plan again."""
        earlier_plan = None
        while self.plan != earlier_plan:
            question = Question(
                "preparation", requests.Prepare(**self.plan.for_requests()), Readiness
            )
            ready = self._aggregation.ask_to_prepare(question)
            earlier_plan, self.plan = self.plan, self._make_plan()
        trained = {s: ready[s].model_dump() for s in self._study.training_sites if s in ready}
        self.plan = replace(self.plan, trained=trained)
        self.plan = replace(self.plan, unhidden=self._aggregation.unhidden(self.plan))

    def totals(self) -> Tensors:
        """Add up what the training sites have summed over their cases, such as features."""
        request = requests.Sums(**self.plan.for_requests())
        return self._aggregation.add_sums(Question("preparation", request, Offering))

    def rehearse(self) -> list[float]:
        """Return the seconds that each site expects for all rounds. Empty unless all can say."""
        federation = self._study.federation
        question = Question("the timing", requests.Rehearse(**self.plan.for_requests()), Timing)
        answers = self._link.ask(self._study.training_sites, question, federation.quorum)
        timings = [] if answers.rejected else answers.replies.values()
        return [timing.of_all_rounds(federation) for timing in timings]

    def test(self, chosen: Candidate) -> tuple[Json, Json]:
        """Have all sites test a model. Return the content of metrics.json and of details.json."""
        request = requests.Test(**self._context(), calibration=chosen.calibration)
        question = Question("the final test", request, ScoreReport, chosen.model)
        answers = self._link.ask_enough(
            self._study.sites.keys() - self.plan.set_aside.keys(), question
        )
        for site, reason in answers.rejected.items():
            self._progress.warn(f"The final test went on without {site}: {reason}.")
        scores = {
            site: answers.replies[site].metrics if site in answers.replies else {}
            for site in self._study.sites
        }
        metrics = metrics_by_site(self._task, scores, self._study.training_sites)
        details = {s: r.details.model_dump() for s, r in answers.replies.items() if r.details}
        return metrics | {"missing": answers.missing} if answers.missing else metrics, details

    def hand_over(
        self, sites: Iterable[str], model: GlobalModel, outcome: Json, note: Callable[[str], None]
    ) -> list[str]:
        """Send the final model, and call `note` for each site that has it. Return the others."""
        request = requests.Finish(**self.plan.for_requests(), outcome=outcome)
        question = Question("the handover", request, Ready, model, lambda site, *_: note(site))
        # A site that was set aside may have left, and is not waited for.
        gone = {site for site in self.plan.set_aside if self._engine.work_done(site) is None}
        return list(self._link.ask(set(sites) - gone, question, quorum=0).rejected)
