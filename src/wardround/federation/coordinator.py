"""The round, from state to state, and the exchanges before the first and after the last."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace

import torch

from wardround.core.errors import WardroundError
from wardround.core.parts import Tensors, find_mismatch, part_of
from wardround.core.progress import Progress
from wardround.core.study import Study
from wardround.core.task import Json, Task, metrics_by_site
from wardround.federation.link import Answers, GlobalModel, Link, Question, ReplyT
from wardround.federation.messages import Description, Engine, Ready, ScoreReport, TrainingReport
from wardround.federation.updates import UpdateFormat
from wardround.federation.weighting import part_weights, site_weights


class QuorumError(WardroundError):
    """Too few sites gave a usable answer. Nothing is lost: the same command tries again."""

    def __init__(self, stage: str, rejected: Mapping[str, str]) -> None:
        self.sites = list(rejected)
        reasons = "".join(f"\n  {site}: {reason}" for site, reason in rejected.items())
        super().__init__(f"The run stopped in {stage}, with too few sites to go on.{reasons}")


@dataclass(frozen=True)
class Candidate:
    """A round's model, with what validation said of it."""

    round: int
    model: GlobalModel
    merits: dict[str, float]
    calibration: Json

    def beats(self, other: "Candidate") -> bool:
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


class Coordinator:
    def __init__(
        self, study: Study, task: Task, engine: Engine, progress: Progress, plan: Plan | None
    ) -> None:
        """Without the plan of an earlier start, this makes one with the sites."""
        self._study = study
        self._task = task
        self._progress = progress
        self._link = Link(engine, study, progress)
        self.plan = plan or self._make_plan()

    def _make_plan(self) -> Plan:
        question = Question("planning", {"ask": "describe"}, Description)
        answers = self._link.ask(self._study.training_sites, question)
        if answers.rejected:  # the plan must not depend on who happened to answer
            raise QuorumError(question.stage, answers.rejected)
        summaries = {site: reply.summary for site, reply in answers.replies.items()}
        cases = {site: reply.cases for site, reply in answers.replies.items()}
        return Plan(self._task.plan(self._study.options, summaries), cases)

    def prepare(self) -> None:
        """A site may mend its data while it is waited for, so the plan is made until it holds."""
        prepared = None
        while self.plan != prepared:
            self._ask(self._study.sites, Question("preparation", {"ask": "prepare"}, Ready))
            prepared, self.plan = self.plan, self._make_plan()

    def totals(self) -> Tensors:
        """The training sites' sums, added up."""
        question = Question("preparation", {"ask": "sums"}, Ready)
        answers = self._ask(self._study.training_sites, question, patient=True)
        first = next(iter(answers.tensors.values()), {})
        for site, sums in list(answers.tensors.items()):
            if fault := find_mismatch(sums, first):
                answers.reject(site, f"its sums were rejected: {fault}")
        self._require_quorum("preparation", answers)
        return {
            n: torch.stack([sums[n] for sums in answers.tensors.values()]).sum(0) for n in first
        }

    def run_round(self, state: State, update_format: UpdateFormat) -> tuple[State, Json]:
        """The next state, and the round's line for rounds.jsonl."""
        started = time.perf_counter()
        federation, number = self._study.federation, state.round + 1
        self._link.bytes_up.clear()
        self._link.bytes_down.clear()

        parts = {part_of(name) for name in state.model.tensors}
        trained = self._collect_updates(state, update_format, parts)
        weights = part_weights(trained.replies, parts, federation)
        model = GlobalModel(update_format.apply(state.model.tensors, trained.tensors, weights))
        trained.tensors.clear()  # validation needs their memory
        best = state.best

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
            "sites": self._site_records(trained, validated),
            "seconds": round(time.perf_counter() - started, 3),
        }
        if rejected := validated.rejected | trained.rejected:
            record["rejected"] = rejected
        if missing := sorted({*trained.missing, *validated.missing}):
            record["missing"] = missing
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
        self,
        sites: Iterable[str],
        chosen: Candidate,
        metrics: Json,
        details: Json,
        note: Callable[[str], None],
    ) -> list[str]:
        """Give the sites the final model, and `note` each that has it. Returns the others."""
        ask = {
            "ask": "finish",
            "plan": self.plan.content,
            "round": chosen.round,
            "merits": chosen.merits,
            "calibration": chosen.calibration,
            "metrics": metrics,
            "cases": self.plan.cases,
            "details": {site: own | {"plots": []} for site, own in details.items()},
        }
        question = Question("the handover", ask, Ready, chosen.model, lambda site, *_: note(site))
        return list(self._link.ask(sites, question, quorum=0).rejected)

    def _ask(
        self, sites: Iterable[str], question: Question[ReplyT], *, patient: bool = False
    ) -> Answers[ReplyT]:
        """Every request holds the plan, so that a site that was restarted can answer it."""
        quorum = self._study.federation.quorum
        question = replace(question, body=question.body | {"plan": self.plan.content})
        answers = self._link.ask(sites, question, None if patient else quorum)
        self._require_quorum(question.stage, answers)
        return answers

    def _collect_updates(
        self, state: State, update_format: UpdateFormat, parts: set[str]
    ) -> Answers[TrainingReport]:
        number = state.round + 1
        template = update_format.template(state.model.tensors)

        def inspect(site: str, report: TrainingReport, update: Tensors) -> str | None:
            fault = self._impossible_count(site, report, number, parts)
            fault = fault or find_mismatch(update, template)
            return fault and f"its update was rejected: {fault}"

        ask = {"ask": "train", "round": number}
        question = Question(f"round {number}", ask, TrainingReport, state.model, inspect)
        return self._ask(self._study.training_sites, question)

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

    def _require_quorum(self, stage: str, answers: Answers[ReplyT]) -> None:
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
        self, trained: Answers[TrainingReport], validated: Answers[ScoreReport]
    ) -> dict[str, Json]:
        records: dict[str, Json] = {}
        for site, weight in site_weights(trained.replies, self._study.federation).items():
            records[site] = trained.replies[site].model_dump(exclude={"round"}) | {
                "weight": weight,
                "bytes_up": self._link.bytes_up[site],
                "bytes_down": self._link.bytes_down[site],
            }
            if report := validated.replies.get(site):
                records[site]["validation"] = {m: report.metrics.get(m) for m in self._task.metrics}
        return records
