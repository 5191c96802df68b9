"""A site's side of masking: offer keys, share their secrets, upload, and help to unmask."""

from collections.abc import Callable, Set
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import cast

from wardround.core.files import read_json, write_json
from wardround.core.parts import Tensors
from wardround.core.privacy.keys import SECRET_BYTES, derive, new_secret
from wardround.core.seeds import digest
from wardround.core.study import Study
from wardround.federation.aggregation.masking.cryptography import (
    KeyPair,
    add_mask,
    seal,
    split,
    unseal,
)
from wardround.federation.aggregation.masking.fixed_point import Layout
from wardround.federation.messages import WHOLE, Message, Weights, among
from wardround.federation.replies import Offer
from wardround.federation.requests import Mask, MaskingStep, Share, Unmask, refusal
from wardround.federation.saver import Saver


@dataclass
class _Attempt:
    """One try at a masked sum. Its secrets are never saved, so if they are lost all sites retry."""

    round: int
    layout: Layout
    #: Reloads the tensors, so that the sites in one process need not all keep theirs in memory.
    recall: Callable[[], Tensors]
    ranges: dict[str, int]
    own_secret: bytes
    pair_secret: bytes
    pairing: KeyPair
    #: Encrypts the shares on their way through the coordinator. Its secret is never shared.
    sealing: KeyPair
    next_step: type[MaskingStep] = Share
    #: For each site, its two public keys.
    keys: dict[str, list[str]] = field(default_factory=dict)
    #: For each other site, the key that seals the shares between the two.
    seals: dict[str, bytes] = field(default_factory=dict)
    #: This site's shares of each site's two secrets.
    shares: dict[str, bytes] = field(default_factory=dict)
    weights: Weights = field(default_factory=dict)


class Masker:
    def __init__(self, name: str, study: Study, record: Path, saver: Saver) -> None:
        self._name, self._study = name, study
        self._record, self._saver = record, saver
        #: By round, the sites and weights of the one sum that this site has helped to unmask.
        self._unmasked: dict[str, Weights] = read_json(record) if record.exists() else {}
        self._attempt: _Attempt | None = None

    def offer(
        self, number: int, tensors: Tensors, parameters: Set[str], recall: Callable[[], Tensors]
    ) -> Offer:
        """Begin an attempt at the sum of a round's updates or, as round 0, of the sites' sums."""
        layout, pair_secret = Layout.of(tensors, parameters), new_secret()
        ranges = {name: vector.range_of(vector.join(tensors)) for name, vector in layout.items()}
        pairing, sealing = KeyPair(pair_secret), KeyPair(new_secret())
        self._attempt = _Attempt(
            number, layout, recall, ranges, new_secret(), pair_secret, pairing, sealing
        )
        return Offer(
            sealing_key=sealing.public,
            pairing_key=pairing.public,
            ranges=ranges,
            unmasked=self._unmasked.get(str(number)),
        )

    def answer(self, request: MaskingStep) -> Message:
        """Take each step only once: two uploads under one mask would reveal their difference."""
        attempt = self._attempt
        is_next = attempt and isinstance(request, attempt.next_step)
        if not (attempt and is_next and request.key == attempt.pairing.public):
            return Message({"lacks_keys": True})
        self._attempt = None  # if the step is refused, the attempt is over
        if isinstance(request, Share):
            reply, attempt.next_step = self._share(attempt, request), Mask
        elif isinstance(request, Mask):
            reply, attempt.next_step = self._mask(attempt, request), Unmask
        else:
            return self._unmask(attempt, cast(Unmask, request))
        self._attempt = attempt
        return reply

    def _share(self, attempt: _Attempt, request: Share) -> Message:
        attempt.keys = dict(sorted(request.keys.items()))
        self._require_enough(attempt.keys.keys(), set(self._study.training_sites))
        distinct = {key for pair in attempt.keys.values() for key in pair}
        own_keys = [attempt.sealing.public, attempt.pairing.public]
        if attempt.keys[self._name] != own_keys or len(distinct) != 2 * len(attempt.keys):
            raise refusal("it hands round keys that the sites did not offer")
        shared = partial(split, holders=len(attempt.keys), needed=self._study.sites_needed)
        both = zip(shared(attempt.own_secret), shared(attempt.pair_secret), strict=True)
        shares = dict(zip(attempt.keys, map(b"".join, both), strict=True))
        attempt.shares[self._name] = shares.pop(self._name)
        attempt.seals = {s: attempt.sealing.agree(attempt.keys[s][0], "shares") for s in shares}
        sealed = {
            site: seal(attempt.seals[site], share, _address(attempt, self._name, site))
            for site, share in shares.items()
        }
        return Message({"sealed": sealed})

    def _mask(self, attempt: _Attempt, request: Mask) -> Message:
        weights, ranges = request.weights, request.ranges
        self._require_enough(weights[WHOLE].keys(), attempt.keys.keys())
        self._require_first_or_same(attempt.round, weights)
        attempt.weights, layout, tensors, upload = weights, attempt.layout, attempt.recall(), {}
        for name in layout.sent_by(weights, self._name):
            weight = weights[layout[name].part][self._name]
            if not 0 < weight * 2.0 ** attempt.ranges[name] <= 2.0 ** ranges[name]:
                raise refusal("its range would clip this site's numbers")
            upload[name] = layout[name].encode(layout[name].join(tensors), weight, ranges[name])
        # Masks depend on these terms, so they do not cancel if sites were sent different ones.
        terms = digest(attempt.round, weights, ranges)
        add_mask(upload.values(), derive(attempt.own_secret, terms))
        for site in weights[WHOLE].keys() - {self._name}:
            sealed, address = request.sealed[site], _address(attempt, site, self._name)
            attempt.shares[site] = unseal(attempt.seals[site], sealed, address)
            common = (upload[name] for name in layout.sent_by(weights, self._name, site))
            key = attempt.pairing.agree(attempt.keys[site][1], terms)
            add_mask(common, key, subtract=site < self._name)
        return Message({}, upload)

    def _unmask(self, attempt: _Attempt, request: Unmask) -> Message:
        arrived = set(request.arrived)
        self._require_enough(arrived, attempt.shares.keys())
        weights = among(attempt.weights, arrived)
        self._require_first_or_same(attempt.round, weights)
        # A site never trains an earlier round again, but it may be asked for its sums again.
        kept = {n: w for n, w in self._unmasked.items() if n == "0" or attempt.round == 0}
        self._unmasked = kept | {str(attempt.round): weights}
        self._saver.later(partial(write_json, self._record, self._unmasked))
        shares = {
            site: (both[:SECRET_BYTES] if site in arrived else both[SECRET_BYTES:]).hex()
            for site, both in attempt.shares.items()
        }
        return Message({"shares": shares})

    def _require_enough(self, sites: Set[str], possible: Set[str]) -> None:
        needed = self._study.sites_needed
        if self._name not in sites or not sites <= possible or len(sites) < needed:
            raise refusal(f"it asks for a sum that is not of this site and {needed - 1} others")

    def _require_first_or_same(self, number: int, weights: Weights) -> None:
        """Refuse a different sum of the same round. The difference would reveal a site's update."""
        if self._unmasked.get(str(number), weights) != weights:
            raise refusal(f"it asks for round {number} again, with other sites or weights")


def _address(attempt: _Attempt, sender: str, receiver: str) -> str:
    """Associated data for encryption, which ties a share to its sender, receiver and attempt."""
    return attempt.keys[sender][1] + attempt.keys[receiver][1]
