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
from wardround.core.statistics.site_means import metrics_by_site
from wardround.core.study import Study
from wardround.core.study.outputs import unlisted_key
from wardround.core.task import Json, Task
from wardround.federation import requests
from wardround.federation.aggregation.masked import MaskedAggregation
from wardround.federation.aggregation.plain import PlainAggregation
from wardround.federation.aggregation.updates import UpdateFormat
from wardround.federation.aggregation.weighting import part_weights
from wardround.federation.link import Answers, Link, Question
from wardround.federation.messages import WHOLE, Engine, Weights
from wardround.federation.output_names import require_agreement
from wardround.federation.replies import (
    Offering,
    Readiness,
    Ready,
    ScoreReport,
    SiteSummary,
    TrainingReport,
)
from wardround.federation.round_record import round_record
from wardround.federation.study_state import Candidate, GlobalModel, Plan, State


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
        """Give `plan` to resume a run. Updates that do not fit in memory wait in `folder`."""
        self._study, self._task, self._progress = study, task, progress
        self._link = Link(engine, study, progress)
        kind = MaskedAggregation if study.privacy.secure_aggregation else PlainAggregation
        self._aggregation = kind(self._link, study, folder)
        #: Why sites were left out of the last round. Each is told with its next request.
        self._rejected: dict[str, str] = {}
        self.plan = plan or self._make_plan()

    def run_round(self, state: State, update_format: UpdateFormat) -> tuple[State, Json]:
        """Run the round after `state`. Return the next state, and its line for rounds.jsonl."""
        started, number = time.perf_counter(), state.round + 1
        parts = sorted({part_of(name) for name in state.model.tensors})
        self._link.reset_byte_counts()

        # 1. Ask each site to train the model on its own data, and 2. judge each reply as it comes.
        request = requests.Train(**self._context(), round=number)
        judge = partial(self._judge, number, parts)
        question = Question(f"round {number}", request, TrainingReport, state.model, judge)
        trained = self._aggregation.ask_for_updates(question, update_format)

        # 3. Weigh the sites, and 4. add the weighted mean of their updates to the model. Weighing
        # is passed as a function, because a site may still drop out while a masked sum is made.
        weigh = partial(self._weigh, parts)
        model, weights = self._aggregation.add_updates(question, trained, weigh, update_format)
        self._rejected = {}  # the sites have now been told of the last round

        # 5. Validate the new model at the sites, and keep it if it is the best so far.
        validated, best = self._validate(number, model, state.best)
        self._rejected = trained.rejected

        record: Json = {"round": number, "sha256": model.sha256}
        record |= round_record(trained, validated, weights, self._link, self._task.metrics)
        record["seconds"] = round(time.perf_counter() - started, 3)
        return State(number, model, best), record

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

    def _weigh(self, parts: list[str], reports: Mapping[str, TrainingReport]) -> Weights:
        """Each site's share in each part. A part that nobody has a share in stays as it is."""
        weights = part_weights(reports, [WHOLE, *parts], self._study.federation)
        for part in self._aggregation.held_back(parts, reports, self.plan):
            weights[part] = {}
        return weights

    def _validate(
        self, number: int, model: GlobalModel, best: Candidate | None
    ) -> tuple[Answers[ScoreReport], Candidate | None]:
        """Return the sites' scores, if this round is validated, and the best model so far."""
        federation = self._study.federation
        if number % federation.validate_every and number != federation.rounds:
            return Answers(), best
        # Thresholds are chosen from this validation, so the sites get those of no evidence.
        request = requests.Validate(**self._context(), calibration=self._task.calibrate([]))
        question = Question(f"the validation of round {number}", request, ScoreReport, model)
        answers = self._link.ask_enough(self._study.training_sites, question)
        merits = {site: r.merit for site, r in answers.replies.items() if r.merit is not None}
        evidence = [report.evidence for report in answers.replies.values() if report.evidence]
        candidate = Candidate(number, model, merits, self._task.calibrate(evidence))
        return answers, candidate if best is None or candidate.beats(best) else best

    def _context(self) -> Json:
        """The fields that every request about a model repeats."""
        return {"plan": self.plan.content, "seals": self.plan.seals, "rejected": self._rejected}

    def _make_plan(self) -> Plan:
        if key := unlisted_key(self._study, self._task):
            require_agreement(self._link, self._study, key)
        # Every site must answer, so that the plan does not depend on who happened to be there.
        question = Question("planning", requests.Describe(), SiteSummary)
        replies = self._link.ask(self._study.training_sites, question).from_all(question.stage)
        summaries = {site: reply.summary for site, reply in replies.items()}
        cases = {site: reply.cases for site, reply in replies.items()}
        seals = {site: reply.seal for site, reply in replies.items() if reply.seal}
        return Plan(self._task.plan(self._study.options, summaries), cases, seals=seals)

    def prepare(self) -> None:
        """Have the sites prepare their data. If one changes it meanwhile, plan again."""
        earlier_plan = None
        while self.plan != earlier_plan:
            question = Question("preparation", requests.Prepare(plan=self.plan.content), Readiness)
            unhidden = self._aggregation.ask_to_prepare(question)
            earlier_plan, self.plan = self.plan, self._make_plan()
        self.plan = replace(self.plan, unhidden=unhidden)

    def totals(self) -> Tensors:
        """Add up what the training sites have summed over their cases, such as features."""
        request = requests.Sums(plan=self.plan.content, unhidden=self.plan.unhidden)
        return self._aggregation.add_sums(Question("preparation", request, Offering))

    def test(self, chosen: Candidate) -> tuple[Json, Json]:
        """Have all sites test a model. Return the content of metrics.json and of details.json."""
        request = requests.Test(**self._context(), calibration=chosen.calibration)
        question = Question("the final test", request, ScoreReport, chosen.model)
        answers = self._link.ask_enough(self._study.sites, question)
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
        request = requests.Finish(plan=self.plan.content, outcome=outcome)
        question = Question("the handover", request, Ready, model, lambda site, *_: note(site))
        return list(self._link.ask(sites, question, quorum=0).rejected)
