"""The round, from state to state, and the exchanges before the first and after the last."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import torch

from wardround.core.parts import Tensors, find_mismatch, part_of
from wardround.core.progress import Progress
from wardround.core.statistics.site_means import metrics_by_site
from wardround.core.study import FEWEST_TO_HIDE, Study
from wardround.core.study.outputs import unlisted_key
from wardround.core.task import Json, Task
from wardround.federation.aggregation.held_updates import HeldUpdates
from wardround.federation.aggregation.masking.fixed_point import Layout
from wardround.federation.aggregation.masking.masked_sum import MaskedSum
from wardround.federation.aggregation.updates import UpdateFormat, moved
from wardround.federation.aggregation.weighting import part_weights
from wardround.federation.link import Answers, GlobalModel, Link, Question, QuorumError
from wardround.federation.messages import (
    WHOLE,
    Description,
    Engine,
    Offering,
    Readiness,
    Ready,
    Reply,
    ScoreReport,
    TrainingReport,
    Weights,
)
from wardround.federation.output_names import require_agreement


@dataclass(frozen=True)
class Candidate:
    """A round's model, with what validation said of it."""

    round: int
    model: GlobalModel
    merits: dict[str, float]
    calibration: Json

    def beats(self, other: Candidate) -> bool:
        """Compared on the sites that scored both. With none, or in a tie, the later round wins."""
        common = sorted(self.merits.keys() & other.merits.keys())
        if not common:
            return bool(self.merits) or not other.merits
        return sum(self.merits[site] - other.merits[site] for site in common) >= 0


@dataclass(frozen=True)
class State:
    round: int
    model: GlobalModel
    best: Candidate | None = None


@dataclass(frozen=True)
class Plan:
    """What is fixed before round 1: the task's plan, and each training site's count of cases."""

    content: Json
    cases: dict[str, int]
    #: Each part or output that too few sites train for secure aggregation to hide, with its sites.
    unhidden: dict[str, list[str]] = field(default_factory=dict)
    #: As in `Description`, of the sites that gave one.
    seals: dict[str, str] = field(default_factory=dict)


class Coordinator:
    def __init__(
        self,
        study: Study,
        task: Task,
        engine: Engine,
        progress: Progress,
        plan: Plan | None,
        folder: Path,
    ) -> None:
        """Without the plan of an earlier start, this makes one with the sites.

        `folder` has room for a round's updates.
        """
        self._study = study
        self._folder = folder
        self._task = task
        self._progress = progress
        self._link = Link(engine, study, progress)
        #: Why sites did not count in the last round. Each is told with its next request.
        self._rejected: dict[str, str] = {}
        self.plan = plan or self._make_plan()

    def _make_plan(self) -> Plan:
        if key := unlisted_key(self._study, self._task):
            require_agreement(self._link, self._study, key)
        question = Question("planning", {"ask": "describe"}, Description)
        answers = self._link.ask(self._study.training_sites, question)
        if answers.rejected:  # the plan must not depend on who happened to answer
            raise QuorumError(question.stage, answers.rejected)
        summaries = {site: reply.summary for site, reply in answers.replies.items()}
        cases = {site: reply.cases for site, reply in answers.replies.items()}
        seals = {site: reply.seal for site, reply in answers.replies.items() if reply.seal}
        return Plan(self._task.plan(self._study.options, summaries), cases, seals=seals)

    def prepare(self) -> None:
        """A site may mend its data while it is waited for, so the plan is made until it holds."""
        prepared = None
        while self.plan != prepared:
            question = Question("preparation", {"ask": "prepare"}, Readiness)
            # Which parts can be hidden must not depend on who was quick.
            patient = self._study.privacy.secure_aggregation
            ready = self._ask(self._study.sites, question, patient=patient).replies
            prepared, self.plan = self.plan, self._make_plan()
        self.plan = replace(self.plan, unhidden=self._unhidden(ready))

    def _unhidden(self, ready: Mapping[str, Readiness]) -> dict[str, list[str]]:
        parts: dict[str, list[str]] = {}
        outputs: dict[str, list[str]] = {}
        for site in sorted(ready.keys() & self._study.training_sites):
            for part in ready[site].trained_parts:
                parts.setdefault(part, []).append(site)
            for output in ready[site].trained_outputs:
                outputs.setdefault(f"the output {output}", []).append(site)
        # A part is held back in a round in which too few train it. An output is a few rows of a
        # part and cannot be, so it must have enough sites even when a quorum lets some stay away.
        away = len(self._study.training_sites) - self._study.sites_needed
        return {part: sites for part, sites in parts.items() if len(sites) < FEWEST_TO_HIDE} | {
            name: sites for name, sites in outputs.items() if len(sites) - away < FEWEST_TO_HIDE
        }

    def totals(self) -> Tensors:
        """The training sites' sums, added up."""
        body = {"ask": "sums", "unhidden": self.plan.unhidden}
        question = Question("preparation", body, Offering, inspect=self._check_offer)
        answers = self._ask(self._study.training_sites, question, patient=True)
        first = next(iter(answers.tensors.values()), {})
        for site, sums in list(answers.tensors.items()):
            if fault := find_mismatch(sums, first):
                answers.reject(site, f"its sums were rejected: {fault}")
        self._require_quorum("preparation", answers)
        if not (first and self._study.privacy.secure_aggregation):
            return {n: torch.stack([s[n] for s in answers.tensors.values()]).sum(0) for n in first}
        # The sites have sent zeros, which show only the shapes.
        parts = [WHOLE, *map(part_of, first)]
        totals, _ = MaskedSum(
            self._link,
            self._study,
            question.stage,
            0,
            Layout.of(first),
            lambda sites, patient: self._ask(sites, question, patient=True),
            lambda replies: {part: dict.fromkeys(replies, 1.0) for part in parts},
        ).add_up(answers, mean=False)
        return moved(first, totals)

    def run_round(self, state: State, update_format: UpdateFormat) -> tuple[State, Json]:
        """The next state, and the round's line for rounds.jsonl."""
        started = time.perf_counter()
        federation, number = self._study.federation, state.round + 1
        self._link.bytes_up.clear()
        self._link.bytes_down.clear()

        model, trained, weights = self._train(state, update_format)
        best, self._rejected = state.best, {}

        validated: Answers[ScoreReport] = Answers()
        if number % federation.validate_every == 0 or number == federation.rounds:
            ask = {"ask": "validate", "calibration": self._task.calibrate([])}
            question = Question(f"the validation of round {number}", ask, ScoreReport, model)
            validated = self._ask(self._study.training_sites, question)
            candidate = self._candidate(number, model, validated.replies)
            best = candidate if best is None or candidate.beats(best) else best

        record = {
            "round": number,
            "sha256": model.sha256,
            "sites": self._site_records(trained, validated, weights[WHOLE]),
            "seconds": round(time.perf_counter() - started, 3),
        }
        if rejected := validated.rejected | trained.rejected:
            record["rejected"] = rejected
        self._rejected = trained.rejected
        if missing := sorted({*trained.missing, *validated.missing}):
            record["missing"] = missing
        reports = trained.replies.values()
        idle = [part for part, shares in weights.items() if not shares]
        if held := [part for part in idle if any(r.examples_by_part[part] for r in reports)]:
            record["held"] = held
        return State(number, model, best), record

    def test(self, chosen: Candidate) -> tuple[Json, Json]:
        """The content of metrics.json, and of details.json."""
        ask = {"ask": "test", "calibration": chosen.calibration}
        question = Question("the final test", ask, ScoreReport, chosen.model)
        answers = self._ask(self._study.sites, question)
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
        """Give the sites the final model, and `note` each that has it. Returns the others."""
        ask = {"ask": "finish", **outcome}
        question = Question("the handover", ask, Ready, model, lambda site, *_: note(site))
        return list(self._link.ask(sites, question, quorum=0).rejected)

    def _ask[ReplyT: Reply](
        self, sites: Iterable[str], question: Question[ReplyT], *, patient: bool = False
    ) -> Answers[ReplyT]:
        """Every request holds the plan, so that a site that was restarted can answer it."""
        quorum = len(self._study.training_sites) if patient else self._study.federation.quorum
        question = replace(question, body=question.body | {"plan": self.plan.content})
        if question.model:
            news = {"seals": self.plan.seals, "rejected": self._rejected}
            question = replace(question, body=question.body | news)
        answers = self._link.ask(sites, question, quorum)
        self._require_quorum(question.stage, answers)
        return answers

    def _train(
        self, state: State, update_format: UpdateFormat
    ) -> tuple[GlobalModel, Answers[TrainingReport], Weights]:
        number, before = state.round + 1, state.model.tensors
        parts, masked = set(map(part_of, before)), self._study.privacy.secure_aggregation
        template = {} if masked else update_format.template(before)

        def inspect(site: str, report: TrainingReport, update: Tensors) -> str | None:
            fault = self._impossible_count(site, report, number, parts)
            fault = fault or self._check_offer(site, report, update)
            if fault := fault or find_mismatch(update, template):
                return f"its update was rejected: {fault}"
            updates.take(site, update)
            return None

        ask = {"ask": "train", "round": number}
        question = Question(f"round {number}", ask, TrainingReport, state.model, inspect)
        with HeldUpdates(self._folder) as updates:
            trained = self._ask(self._study.training_sites, question)
            if not masked:
                weights = self._weigh(parts, trained.replies)
                after = update_format.apply(before, updates.read, weights)
                return GlobalModel(after), trained, weights
        mean, weights = MaskedSum(
            self._link,
            self._study,
            question.stage,
            number,
            Layout.of(before, update_format.parameters),
            lambda sites, patient: self._ask(sites, question, patient=patient),
            partial(self._weigh, parts),
        ).add_up(trained, mean=True)
        return GlobalModel(moved(before, mean)), trained, weights

    def _weigh(self, parts: set[str], reports: Mapping[str, TrainingReport]) -> Weights:
        """A part that was to be hidden stays as it is in a round in which too few trained it."""
        weights = part_weights(reports, [WHOLE, *sorted(parts)], self._study.federation)
        if self._study.privacy.secure_aggregation:
            for part in parts - self.plan.unhidden.keys():
                if sum(bool(r.examples_by_part[part]) for r in reports.values()) < FEWEST_TO_HIDE:
                    weights[part] = {}
        return weights

    def _check_offer(self, site: str, reply: Offering, tensors: Tensors) -> str | None:
        lacks = self._study.privacy.secure_aggregation and reply.offer is None
        return "it offers no keys" if lacks else None

    def _impossible_count(
        self, site: str, report: TrainingReport, number: int, parts: set[str]
    ) -> str | None:
        if report.round != number:
            return f"it is for round {report.round}"
        if report.cases != self.plan.cases[site]:
            return f"it counts {report.cases} cases, but began with {self.plan.cases[site]}"
        for part in sorted(parts):
            if not 0 <= report.examples_by_part.get(part, -1) <= report.examples:
                return f"its count of examples for the part '{part}' is impossible"
        return None

    def _require_quorum[ReplyT: Reply](self, stage: str, answers: Answers[ReplyT]) -> None:
        quorum = self._study.federation.quorum
        present = len(answers.replies.keys() & self._study.training_sites)
        if answers.rejected and (quorum is None or present < quorum):
            raise QuorumError(stage, answers.rejected)

    def _candidate(
        self, number: int, model: GlobalModel, reports: Mapping[str, ScoreReport]
    ) -> Candidate:
        merits = {
            site: report.merit for site, report in reports.items() if report.merit is not None
        }
        evidence = [report.evidence for report in reports.values() if report.evidence]
        return Candidate(number, model, merits, self._task.calibrate(evidence))

    def _site_records(
        self,
        trained: Answers[TrainingReport],
        validated: Answers[ScoreReport],
        weights: Mapping[str, float],
    ) -> dict[str, Json]:
        records: dict[str, Json] = {}
        for site, weight in weights.items():
            records[site] = trained.replies[site].model_dump(exclude={"round", "offer"}) | {
                "weight": weight,
                "bytes_up": self._link.bytes_up[site],
                "bytes_down": self._link.bytes_down[site],
            }
            if report := validated.replies.get(site):
                records[site]["validation"] = {m: report.metrics.get(m) for m in self._task.metrics}
        return records
