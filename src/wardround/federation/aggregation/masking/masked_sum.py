"""The coordinator's side: it carries keys and sealed shares, adds uploads, and takes masks off."""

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


class _BeginAgain(Exception):
    """Nothing has been unmasked, and an attempt with new keys may succeed."""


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

    @property
    def stage(self) -> str:
        return self.question.stage

    def add_up(self, answers: Answers[OfferingT], *, mean: bool) -> tuple[Tensors, Weights]:
        """The sum in float64, and the weights in it. `answers` are left with only its sites.

        For a `mean`, the sites that remain take over the weight of those that dropped out.
        """
        self._answers = answers
        for _ in range(_ATTEMPTS):
            try:
                return self._attempt(mean=mean)
            except _BeginAgain:
                lost = [site for site, reason in answers.rejected.items() if reason == RESTARTED]
                self._gather_again([*answers.replies, *lost], wait_for_all=False)
        raise WardroundError(f"In {self.stage}, sites lost their keys {_ATTEMPTS} times over.")

    def _attempt(self, *, mean: bool) -> tuple[Tensors, Weights]:
        answers, settled = self._answers, self._hold_to_earlier_sum()
        for site, offer in self._offers().items():
            if offer.ranges.keys() != self.layout.keys():
                answers.reject(site, "its offer is for another model")
        self._require(self.study.sites_needed)
        offers = self._offers()
        needed = len(settled[WHOLE]) if settled else self.study.sites_needed
        sealed = self._exchange_shares(offers, needed)

        weights = settled or self.weigh(answers.replies)
        ranges = {
            name: range_of_sum(own, {site: offers[site].ranges[name] for site in own})
            for name, vector in self.layout.items()
            if (own := weights[vector.part])
        }
        totals = self._add_uploads(sealed, weights, ranges, needed)
        if not settled and any(
            weights[p] and not w for p, w in self.weigh(answers.replies).items()
        ):
            raise _BeginAgain  # so few of a part's sites are left that it must stay out of the sum

        self._unmask(totals, offers, weights, digest(self.round, weights, ranges))
        weights = among(weights, answers.replies)
        summed: Tensors = {}
        divisors = {part: (mean and sum(own.values())) or 1.0 for part, own in weights.items()}
        for name, total in totals.items():
            vector = self.layout[name]
            if not vector.holds(total, len(offers)):
                raise WardroundError(
                    f"In {self.stage}, the masks did not cancel, so a site's upload or share is "
                    "wrong. The model is unchanged, and the same command tries again."
                )
            summed |= vector.decode(total, ranges[name], divisors[vector.part])
        return summed, {
            p: {s: w / divisors[p] for s, w in own.items()} for p, own in weights.items()
        }

    def _hold_to_earlier_sum(self) -> Weights | None:
        """If this round was unmasked before a restart, its sites agree to no other sum."""
        held = {site: offer.unmasked for site, offer in self._offers().items() if offer.unmasked}
        parts = {WHOLE, *(vector.part for vector in self.layout.values())}
        for weights in held.values():
            sites = weights.get(WHOLE, {}).keys()
            possible = parts <= weights.keys() and sites <= set(self.study.training_sites)
            if possible and all(held.get(site, weights) == weights for site in sites):
                if sites - self._answers.replies.keys():
                    self._gather_again(sites, wait_for_all=True)
                for site in self._answers.replies.keys() - sites:
                    self._answers.reject(site, "it was not in this round before the restart")
                self._require(len(sites))
                return weights
        return None

    def _exchange_shares(
        self, offers: Mapping[str, Offer], needed: int
    ) -> dict[str, dict[str, str]]:
        """For each site that goes on, what the others have sealed for it."""

        def judge(site: str, reply: SealedShares, tensors: Tensors) -> str | None:
            return None if reply.sealed.keys() == offers.keys() - {site} else "it left out a share"

        keys = {site: [offer.sealing_key, offer.pairing_key] for site, offer in offers.items()}
        asked = {site: Share(key=offer.pairing_key, keys=keys) for site, offer in offers.items()}
        replies = self._step(Question(self.stage, asked, SealedShares, None, judge), needed).replies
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
            while upload:  # no upload is held, so memory does not grow with the sites
                name, vector = upload.popitem()
                totals[name].numpy()[...] += vector.numpy()
            return None

        asked = {
            site: Mask(key=offer.pairing_key, weights=weights, ranges=ranges, sealed=sealed[site])
            for site, offer in self._offers().items()
        }
        self._step(Question(self.stage, asked, Ready, None, add), needed)
        return totals

    def _unmask(
        self, totals: Tensors, offers: Mapping[str, Offer], weights: Weights, terms: str
    ) -> None:
        arrived, needed = list(self._answers.replies), self.study.sites_needed

        def judge(site: str, reply: Shares, tensors: Tensors) -> str | None:
            return None if reply.shares.keys() == weights[WHOLE].keys() else "it left out a share"

        asked = {site: Unmask(key=offers[site].pairing_key, arrived=arrived) for site in arrived}
        # A site that goes now is in the sum all the same, if enough others hold its shares.
        given = self.link.ask(asked, Question(self.stage, asked, Shares, None, judge), needed)
        if len(given.replies) < needed:
            if RESTARTED in given.rejected.values():
                raise _BeginAgain
            raise QuorumError(self.stage, given.rejected)

        def vectors(*sites: str) -> list[torch.Tensor]:
            return [totals[name] for name in self.layout.sent_by(weights, *sites)]

        places = {site: place for place, site in enumerate(sorted(offers))}
        for site in weights[WHOLE]:
            shares = {places[by]: bytes.fromhex(r.shares[site]) for by, r in given.replies.items()}
            secret = combine(shares, len(offers), needed)
            if site in arrived:
                add_mask(vectors(site), derive(secret, terms), subtract=True)
                continue
            pairing = KeyPair(secret)
            for other in arrived:  # add the masks that its upload would have held
                key = pairing.agree(offers[other].pairing_key, terms)
                add_mask(vectors(site, other), key, subtract=other < site)

    def _step[ReplyT: Reply](self, question: Question[ReplyT], needed: int) -> Answers[ReplyT]:
        given = self.link.ask(self._offers(), question, needed)
        for site, reason in given.rejected.items():
            self._answers.reject(site, reason)
        self._answers.missing += given.missing
        if RESTARTED in given.rejected.values():
            raise _BeginAgain  # it still has its update, so a restart need not change the model
        self._require(needed)
        return given

    def _gather_again(self, sites: Collection[str], *, wait_for_all: bool) -> None:
        answers = self._answers
        new = self.link.ask_enough(
            sites, self.question, wait_for_all=wait_for_all or self.round == 0
        )
        answers.replies = new.replies
        answers.rejected = {s: r for s, r in answers.rejected.items() if s not in sites}
        answers.rejected |= new.rejected
        answers.missing = [site for site in answers.missing if site not in sites] + new.missing

    def _offers(self) -> dict[str, Offer]:
        return {site: reply.offer for site, reply in self._answers.replies.items() if reply.offer}

    def _require(self, needed: int) -> None:
        if len(self._answers.replies) < needed:
            raise QuorumError(self.stage, self._answers.rejected)
