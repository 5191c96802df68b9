"""The coordinator's side of masking: relay keys and shares, add uploads, and remove the masks."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import torch

from wardround.core.errors import WardroundError
from wardround.core.parts import Tensors, find_mismatch
from wardround.core.privacy.keys import derive
from wardround.core.seeds import digest
from wardround.core.study import Study
from wardround.federation.aggregation.masking.cryptography import KeyPair, add_mask, combine
from wardround.federation.aggregation.masking.fixed_point import Layout, range_of_sum
from wardround.federation.link import RESTARTED, Answers, Link, Question, QuorumError
from wardround.federation.messages import WHOLE, Weights, among
from wardround.federation.replies import Offer, Offering, Ready, Reply, SealedShares, Shares
from wardround.federation.requests import Mask, Share, Unmask

_ATTEMPTS = 10


class _Retry(Exception):
    """The attempt failed before anything was unmasked, so one with new keys may succeed."""


@dataclass
class MaskedSum[OfferingT: Offering]:
    """One weighted sum over the sites. Round 0 stands for the sums before round 1."""

    link: Link
    study: Study
    #: The question whose replies hold the sites' offers. It is asked again after a restart.
    question: Question[OfferingT]
    round: int
    layout: Layout
    weigh: Callable[[Mapping[str, OfferingT]], Weights]

    def add_up(self, answers: Answers[OfferingT], *, mean: bool) -> tuple[Tensors, Weights]:
        """Return the float64 sum and its weights. Sites that drop out are removed from `answers`.

        For a `mean`, the remaining sites take over the weight of those that dropped out.
        """
        self._answers, self.stage = answers, self.question.stage
        for _ in range(_ATTEMPTS):
            try:
                return self._attempt(mean=mean)
            except _Retry:
                lost = [site for site, reason in answers.rejected.items() if reason == RESTARTED]
                self._gather_again([*answers.replies, *lost], wait_for_all=False)
        raise WardroundError(f"In {self.stage}, sites lost their keys {_ATTEMPTS} times over.")

    def _attempt(self, *, mean: bool) -> tuple[Tensors, Weights]:
        answers, earlier = self._answers, self._repeat_earlier_sum()
        for site, offer in self._offers().items():
            if offer.ranges.keys() != self.layout.keys():
                answers.reject(site, "its offer is for another model")
        self._require_sites(self.study.sites_needed)
        offers = self._offers()
        needed = len(earlier[WHOLE]) if earlier else self.study.sites_needed
        sealed = self._exchange_shares(offers, needed)

        weights = earlier or self.weigh(answers.replies)
        ranges = {
            name: range_of_sum(by_site, {site: offers[site].ranges[name] for site in by_site})
            for name, vector in self.layout.items()
            if (by_site := weights[vector.part])
        }
        totals = self._add_uploads(sealed, weights, ranges, needed)
        remaining = earlier or self.weigh(answers.replies)
        if any(weights[part] and not remaining[part] for part in remaining):
            raise _Retry  # too few sites are left to hide a part, so it must stay out of the sum

        self._unmask(totals, offers, weights, digest(self.round, weights, ranges))
        weights = among(weights, answers.replies)
        summed: Tensors = {}
        divisors = {p: (mean and sum(weights[p].values())) or 1.0 for p in weights}
        for name, total in totals.items():
            vector = self.layout[name]
            if not vector.holds(total, len(offers)):
                raise WardroundError(
                    f"In {self.stage}, the masks did not cancel, so a site's upload or share is "
                    "wrong. The model is unchanged, and the same command tries again."
                )
            summed |= vector.decode(total, ranges[name], divisors[vector.part])
        shares = {p: {s: w / divisors[p] for s, w in weights[p].items()} for p in weights}
        return summed, shares

    def _repeat_earlier_sum(self) -> Weights | None:
        """If a sum was unmasked before a restart, keep to its sites and return its weights.

        Those sites refuse any other sum for the same round.
        """
        unmasked = {s: offer.unmasked for s, offer in self._offers().items() if offer.unmasked}
        parts = {WHOLE, *(vector.part for vector in self.layout.values())}
        for weights in unmasked.values():
            sites = weights.get(WHOLE, {}).keys()
            possible = parts <= weights.keys() and sites <= set(self.study.training_sites)
            if possible and all(unmasked.get(site, weights) == weights for site in sites):
                if sites - self._answers.replies.keys():
                    self._gather_again(sites, wait_for_all=True)
                for site in self._answers.replies.keys() - sites:
                    self._answers.reject(site, "it was not in this round before the restart")
                self._require_sites(len(sites))
                return weights
        return None

    def _exchange_shares(
        self, offers: Mapping[str, Offer], needed: int
    ) -> dict[str, dict[str, str]]:
        """Return, for each remaining site, the shares that the others have encrypted for it."""

        def judge(site: str, reply: SealedShares, tensors: Tensors) -> str | None:
            return None if reply.sealed.keys() == offers.keys() - {site} else "it left out a share"

        keys = {site: [offer.sealing_key, offer.pairing_key] for site, offer in offers.items()}
        requests = {site: Share(key=offer.pairing_key, keys=keys) for site, offer in offers.items()}
        question = Question(self.stage, requests, SealedShares, None, judge)
        replies = self._step(question, needed).replies
        return {
            site: {by: reply.sealed[site] for by, reply in replies.items() if by != site}
            for site in replies
        }

    def _add_uploads(
        self,
        sealed: Mapping[str, dict[str, str]],
        weights: Weights,
        ranges: dict[str, int],
        needed: int,
    ) -> Tensors:
        totals = {n: torch.zeros_like(self.layout[n].template, device="cpu") for n in ranges}

        def add(site: str, reply: Ready, upload: Tensors) -> str | None:
            expected = {name: totals[name] for name in self.layout.sent_by(weights, site)}
            if fault := find_mismatch(upload, expected):
                return f"its upload was rejected: {fault}"
            while upload:  # free each vector at once, so that memory does not grow with the sites
                name, vector = upload.popitem()
                totals[name].numpy()[...] += vector.numpy()
            return None

        requests = {
            site: Mask(key=offer.pairing_key, weights=weights, ranges=ranges, sealed=sealed[site])
            for site, offer in self._offers().items()
        }
        self._step(Question(self.stage, requests, Ready, None, add), needed)
        return totals

    def _unmask(
        self, totals: Tensors, offers: Mapping[str, Offer], weights: Weights, terms: str
    ) -> None:
        arrived, needed = list(self._answers.replies), self.study.sites_needed

        def judge(site: str, reply: Shares, tensors: Tensors) -> str | None:
            return None if reply.shares.keys() == weights[WHOLE].keys() else "it left out a share"

        requests = {site: Unmask(key=offers[site].pairing_key, arrived=arrived) for site in arrived}
        question = Question(self.stage, requests, Shares, None, judge)
        # A site that drops out now still counts in the sum, if enough others hold its shares.
        answers = self.link.ask(requests, question, needed)
        if len(answers.replies) < needed:
            if RESTARTED in answers.rejected.values():
                raise _Retry
            raise QuorumError(self.stage, answers.rejected)

        def vectors(*sites: str) -> list[torch.Tensor]:
            return [totals[name] for name in self.layout.sent_by(weights, *sites)]

        places = {site: place for place, site in enumerate(sorted(offers))}
        for site in weights[WHOLE]:
            shares = {places[s]: bytes.fromhex(r.shares[site]) for s, r in answers.replies.items()}
            secret = combine(shares, len(offers), needed)
            if site in arrived:
                add_mask(vectors(site), derive(secret, terms), subtract=True)
                continue
            pairing = KeyPair(secret)
            for other in arrived:  # add the masks that its upload would have held
                key = pairing.agree(offers[other].pairing_key, terms)
                add_mask(vectors(site, other), key, subtract=other < site)

    def _step[ReplyT: Reply](self, question: Question[ReplyT], needed: int) -> Answers[ReplyT]:
        answers = self.link.ask(self._offers(), question, needed)
        for site, reason in answers.rejected.items():
            self._answers.reject(site, reason)
        self._answers.missing += answers.missing
        if RESTARTED in answers.rejected.values():
            raise _Retry  # a restarted site still has its update, so a retry gives the same model
        self._require_sites(needed)
        return answers

    def _gather_again(self, sites: Collection[str], *, wait_for_all: bool) -> None:
        answers = self._answers
        wait_for_all = wait_for_all or self.round == 0
        new = self.link.ask_enough(sites, self.question, wait_for_all=wait_for_all)
        answers.replies = new.replies
        answers.rejected = {s: r for s, r in answers.rejected.items() if s not in sites}
        answers.rejected |= new.rejected
        answers.missing = [site for site in answers.missing if site not in sites] + new.missing

    def _offers(self) -> dict[str, Offer]:
        return {site: reply.offer for site, reply in self._answers.replies.items() if reply.offer}

    def _require_sites(self, needed: int) -> None:
        if len(self._answers.replies) < needed:
            raise QuorumError(self.stage, self._answers.rejected)
