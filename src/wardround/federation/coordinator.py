"""The round, from state to state, and the exchanges before the first and after the last."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch

from wardround.core.errors import WardroundError
from wardround.core.parts import Tensors, find_mismatch, part_of
from wardround.core.study import Study
from wardround.core.task import Json, Task, metrics_by_site
from wardround.federation.link import Answers, GlobalModel, Link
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


class Coordinator:
    def __init__(self, study: Study, task: Task, engine: Engine) -> None:
        self._study = study
        self._task = task
        self._link = Link(engine)
        self._cases: dict[str, int] = {}

    def plan(self) -> Json:
        answers = self._link.ask(self._study.training_sites, {"ask": "describe"}, Description)
        if answers.rejected:  # the plan must not depend on who happened to answer
            raise QuorumError("planning", answers.rejected)
        self._cases = {site: reply.cases for site, reply in answers.replies.items()}
        summaries = {site: reply.summary for site, reply in answers.replies.items()}
        return self._task.plan(self._study.options, summaries)

    def prepare(self, plan: Json) -> None:
        answers = self._link.ask(self._study.sites, {"ask": "prepare", "plan": plan}, Ready)
        self._require_quorum("preparation", answers)

    def totals(self) -> Tensors:
        """The training sites' sums, added up."""
        answers = self._link.ask(self._study.training_sites, {"ask": "sums"}, Ready)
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
        best = state.best

        validated: Answers[ScoreReport] = Answers()
        if number % federation.validate_every == 0 or number == federation.rounds:
            ask = {"ask": "validate", "calibration": self._task.calibrate([])}
            validated = self._link.ask(self._study.training_sites, ask, ScoreReport, model)
            self._require_quorum(f"the validation of round {number}", validated)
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
        return State(number, model, best), record

    def test(self, chosen: Candidate) -> Json:
        """The content of metrics.json."""
        ask = {"ask": "test", "calibration": chosen.calibration}
        answers = self._link.ask(self._study.sites, ask, ScoreReport, chosen.model)
        self._require_quorum("the final test", answers)
        scores = {
            site: answers.replies[site].metrics if site in answers.replies else {}
            for site in self._study.sites
        }
        return metrics_by_site(self._task, scores, self._study.training_sites)

    def _collect_updates(
        self, state: State, update_format: UpdateFormat, parts: set[str]
    ) -> Answers[TrainingReport]:
        number = state.round + 1
        ask = {"ask": "train", "round": number}
        answers = self._link.ask(self._study.training_sites, ask, TrainingReport, state.model)
        template = update_format.template(state.model.tensors)
        for site, report in list(answers.replies.items()):
            fault = self._impossible_count(site, report, number, parts) or find_mismatch(
                answers.tensors[site], template
            )
            if fault:
                answers.reject(site, f"its update was rejected: {fault}")
        self._require_quorum(f"round {number}", answers)
        return answers

    def _impossible_count(
        self, site: str, report: TrainingReport, number: int, parts: set[str]
    ) -> str | None:
        if report.round != number:
            return f"it is for round {report.round}"
        if report.cases != self._cases[site]:
            return f"it counts {report.cases} cases, but the site began with {self._cases[site]}"
        for part in sorted(parts):
            if not 0 <= report.examples_by_part.get(part, -1) <= report.examples:
                return f"its count of examples for the part '{part}' is impossible"
        return None

    def _require_quorum(self, stage: str, answers: Answers[Any]) -> None:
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
