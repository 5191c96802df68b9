"""Aggregation in the clear: each site sends its update, and the coordinator adds them up."""

from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from wardround.core.parts import Tensors, find_mismatch
from wardround.core.study import Study
from wardround.federation.aggregation.held_updates import HeldUpdates
from wardround.federation.aggregation.updates import UpdateFormat
from wardround.federation.link import Answers, Link, Question
from wardround.federation.messages import Message, Weights
from wardround.federation.replies import Offering, Readiness, TrainingReport
from wardround.federation.requests import MaskingStep, refusal
from wardround.federation.study_state import GlobalModel, Plan

type Weigh = Callable[[Mapping[str, TrainingReport]], Weights]


@dataclass
class PlainAggregation:
    """The coordinator's side."""

    link: Link
    study: Study
    folder: Path

    def ask_to_prepare(self, question: Question[Readiness]) -> dict[str, Readiness]:
        return self.link.ask_enough(self.study.sites, question).replies

    def unhidden(self, plan: Plan) -> dict[str, list[str]]:
        """Return what masking was to hide and cannot, as in `Plan.unhidden`."""
        return {}

    def add_sums(self, question: Question[Offering]) -> Tensors:
        sums = list(self._ask_for_sums(question).tensors.values())
        return {name: torch.stack([of_site[name] for of_site in sums]).sum(0) for name in sums[0]}

    def ask_for_updates(
        self, question: Question[TrainingReport], update_format: UpdateFormat
    ) -> Answers[TrainingReport]:
        assert question.model
        expected, held = update_format.template(question.model.tensors), HeldUpdates(self.folder)

        def judge(site: str, report: TrainingReport, update: Tensors) -> str | None:
            if fault := question.judge(site, report, update) or find_mismatch(update, expected):
                return f"its update was rejected: {fault}"
            held[site] = update
            return None

        answers = self.link.ask_enough(self.study.training_sites, replace(question, judge=judge))
        return replace(answers, tensors=held)

    def held_back(
        self, parts: list[str], reports: Mapping[str, TrainingReport], plan: Plan
    ) -> list[str]:
        """The parts that must not change in this round."""
        return []

    def add_updates(
        self,
        question: Question[TrainingReport],
        trained: Answers[TrainingReport],
        weigh: Weigh,
        update_format: UpdateFormat,
    ) -> tuple[GlobalModel, Weights]:
        """Return the next model, and the weights of the sites that are in it."""
        assert question.model
        weights = weigh(trained.replies)
        after = update_format.apply(question.model.tensors, trained.tensors, weights)
        trained.tensors.clear()
        return GlobalModel(after), weights

    def _ask_for_sums(self, question: Question[Offering]) -> Answers[Offering]:
        answers = self.link.ask_enough(self.study.training_sites, question, wait_for_all=True)
        first = next(iter(answers.tensors.values()))
        for site, sums in list(answers.tensors.items()):
            if fault := find_mismatch(sums, first):
                answers.reject(site, f"its sums were rejected: {fault}")
        self.link.require_quorum(question.stage, answers)
        return answers


class PlainUpload:
    """A site's side."""

    #: Whether the coordinator gets to see the numbers, and so can check them itself.
    is_readable = True

    def sums(self, sums: Tensors) -> Message:
        return Message({}, sums)

    def update(
        self, trained: Message, parameters: Set[str], recall: Callable[[], Tensors]
    ) -> Message:
        """Turn a round's report and update into the reply. `recall` reloads the update."""
        return trained

    def take_step(self, request: MaskingStep) -> Message:
        raise refusal("it asks for a masked sum, which this study does not have")
