"""Secure aggregation: sites first offer keys, and the coordinator learns only the updates' sum.

These classes fit it into a round. The protocol itself is in `masking/`.
"""

from collections.abc import Callable, Mapping, Set
from dataclasses import replace

import torch

from wardround.core.parts import Tensors, all_finite, find_mismatch, part_of
from wardround.core.privacy.consent import OUTPUT
from wardround.core.study import FEWEST_TO_HIDE
from wardround.federation.aggregation.masking.fixed_point import Layout
from wardround.federation.aggregation.masking.masked_sum import MaskedSum
from wardround.federation.aggregation.masking.masker import Masker
from wardround.federation.aggregation.plain import PlainAggregation, PlainUpload, Weigh
from wardround.federation.aggregation.updates import UpdateFormat, apply_update
from wardround.federation.link import Answers, Question
from wardround.federation.messages import DIVERGED, WHOLE, Message, Weights
from wardround.federation.replies import Offering, Readiness, TrainingReport
from wardround.federation.requests import MaskingStep, Train
from wardround.federation.study_state import GlobalModel, Plan


class MaskedAggregation(PlainAggregation):
    """The coordinator's side."""

    def ask_to_prepare(self, question: Question[Readiness]) -> dict[str, Readiness]:
        # Wait for all sites, so that which parts can be hidden does not depend on their speed.
        return self.link.ask_enough(self.study.sites, question, wait_for_all=True).replies

    def unhidden(self, plan: Plan) -> dict[str, list[str]]:
        parts = plan.trainers_of("trained_parts")
        outputs = {OUTPUT + n: s for n, s in plan.trainers_of("trained_outputs").items()}
        return {part: sites for part, sites in parts.items() if len(sites) < FEWEST_TO_HIDE} | {
            name: sites
            for name, sites in outputs.items()
            if len(sites) < self.study.fewest_to_hide_an_output
        }

    def add_sums(self, question: Question[Offering]) -> Tensors:
        question = replace(question, judge=lambda site, reply, zeros: _lacks_offer(reply))
        answers = self._ask_for_sums(question)
        # So far the sites have sent zeros, which show only the shapes.
        if not (zeros := next(iter(answers.tensors.values()))):
            return {}

        def equal_weights(replies: Mapping[str, Offering]) -> Weights:
            return {part: dict.fromkeys(replies, 1.0) for part in (WHOLE, *map(part_of, zeros))}

        masked = MaskedSum(self.link, self.study, question, 0, Layout.of(zeros), equal_weights)
        return apply_update(zeros, masked.add_up(answers, mean=False)[0])

    def ask_for_updates(
        self, question: Question[TrainingReport], update_format: UpdateFormat
    ) -> Answers[TrainingReport]:
        return self.link.ask_enough(self.study.training_sites, _for_offers(question))

    def held_back(
        self, parts: list[str], reports: Mapping[str, TrainingReport], plan: Plan
    ) -> list[str]:
        """The parts that should be hidden, but that too few sites trained in this round."""
        trainers = {p: sum(bool(r.examples_by_part[p]) for r in reports.values()) for p in parts}
        return [p for p in parts if p not in plan.unhidden and trainers[p] < FEWEST_TO_HIDE]

    def add_updates(
        self,
        question: Question[TrainingReport],
        trained: Answers[TrainingReport],
        weigh: Weigh,
        update_format: UpdateFormat,
    ) -> tuple[GlobalModel, Weights]:
        assert question.model and isinstance(question.request, Train)
        before, number = question.model.tensors, question.request.round
        layout = Layout.of(before, update_format.parameters)
        masked = MaskedSum(self.link, self.study, _for_offers(question), number, layout, weigh)
        mean, weights = masked.add_up(trained, mean=True)
        return GlobalModel(apply_update(before, mean)), weights


def _for_offers(question: Question[TrainingReport]) -> Question[TrainingReport]:
    """Return the question, changed to accept only replies that hold keys and no tensors."""

    def judge(site: str, report: TrainingReport, tensors: Tensors) -> str | None:
        fault = question.judge(site, report, tensors) or _lacks_offer(report)
        fault = fault or find_mismatch(tensors, {})
        return fault and f"its update was rejected: {fault}"

    return replace(question, judge=judge)


def _lacks_offer(reply: Offering) -> str | None:
    return None if reply.offer else "it offers no keys"


class MaskedUpload(PlainUpload):
    """A site's side. Its numbers stay at the site until their masks have been agreed on."""

    is_readable = False

    def __init__(self, masker: Masker) -> None:
        self._masker = masker

    def sums(self, sums: Tensors) -> Message:
        if not all(map(all_finite, sums.values())):  # nobody can check them once they are masked
            return DIVERGED
        shapes = {name: torch.zeros_like(tensor) for name, tensor in sums.items()}
        offer = self._masker.offer(0, sums, set(), lambda: sums)
        return Message({"offer": offer.model_dump()}, shapes)

    def update(
        self, trained: Message, parameters: Set[str], recall: Callable[[], Tensors]
    ) -> Message:
        offer = self._masker.offer(trained.body["round"], trained.tensors, parameters, recall)
        return Message(trained.body | {"offer": offer.model_dump()})

    def take_step(self, request: MaskingStep) -> Message:
        return self._masker.answer(request)
