"""Find the label names that most sites lack, before any name leaves a site.

Each site hashes its names and blinds them with a secret of its own. Then it blinds the others'
again. Blinding is X25519, whose order does not matter, so two sites have a name in common exactly
where their twice-blinded lists share a value. Unlike a plain hash, such a value cannot be tested
against a guess (Meadows, IEEE Symposium on Security and Privacy, 1986).
"""

from collections.abc import Iterable, Mapping, Sequence

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from wardround.core.errors import InputError
from wardround.core.seeds import digest
from wardround.core.study import Study
from wardround.core.study.outputs import how_to_agree, is_stray
from wardround.federation.link import RESTARTED, Answers, Link, Question, QuorumError
from wardround.federation.messages import Message
from wardround.federation.replies import BlindedNames, Ready, Reply
from wardround.federation.requests import BlindNames, CompareNames, StrayNames
from wardround.imaging.label_names import plain_name


class OwnNames:
    """A site's side."""

    def __init__(self, site: str, names: Sequence[str], study: Study, key: str) -> None:
        #: For the site's operator, once the coordinator has found that the sites disagree.
        self.disagreement: InputError | None = None
        self._site, self._study, self._key = site, study, key
        self._secret = X25519PrivateKey.generate()
        blinded = self._blind(digest(plain_name(name)) for name in names)
        # In the order of the blinded values, which says nothing of the names.
        self._names = dict(sorted(zip(blinded, names, strict=True)))

    def blinded(self) -> Message:
        return Message({"names": {self._site: list(self._names)}})

    def blind_again(self, names: Mapping[str, list[str]]) -> Message:
        if names[self._site] != list(self._names):
            return Message({"lacks_keys": True})
        others = {site: self._blind(values) for site, values in names.items() if site != self._site}
        return Message({"names": others})

    def note_stray(self, request: StrayNames) -> Message:
        own = [name for value, name in self._names.items() if value in request.stray]
        here = f" This site's are: {', '.join(own)}." if own else " This site has none."
        fault = _disagreement(request.sites, self._key) + here
        self.disagreement = InputError(f"{fault} {how_to_agree(self._study, self._key)}")
        return Message({})

    def _blind(self, values: Iterable[str]) -> list[str]:
        points = (X25519PublicKey.from_public_bytes(bytes.fromhex(value)) for value in values)
        return [self._secret.exchange(point).hex() for point in points]


def require_agreement(link: Link, study: Study, key: str) -> None:
    """The coordinator's side. If a name is stray, it tells the sites and raises InputError."""
    sites = study.training_sites
    compared: Answers[BlindedNames] | None = None
    while compared is None or RESTARTED in compared.rejected.values():  # it has a new secret
        blinded = _from_all(link.ask(sites, Question("planning", BlindNames(), BlindedNames)))
        once = {site: reply.names.get(site, []) for site, reply in blinded.items()}
        question = Question("planning", CompareNames(names=once), BlindedNames)
        compared = link.ask(sites, question)
    twice = {site: reply.names for site, reply in _from_all(compared).items()}
    stray = {site: _stray_values(site, once[site], twice) for site in sites}
    if counts := {site: len(values) for site, values in stray.items() if values}:
        told = {site: StrayNames(sites=counts, stray=values) for site, values in stray.items()}
        link.ask(sites, Question("planning", told, Ready))
        raise InputError(
            f"{_disagreement(counts, key)} No name has left a site, and `join` shows each its own. "
            f"{how_to_agree(study, key)}"
        )


def _stray_values(
    site: str, values: Sequence[str], twice: Mapping[str, Mapping[str, list[str]]]
) -> list[str]:
    """`twice[a][b]` is the list of site b, blinded again by site a."""
    holders = dict.fromkeys(values, 1)
    for other in twice.keys() - {site}:
        theirs = set(twice[site].get(other, ()))
        for value, again in zip(values, twice[other].get(site, ()), strict=False):
            holders[value] += again in theirs
    return [value for value, count in holders.items() if is_stray(count, len(twice))]


def _disagreement(counts: Mapping[str, int], key: str) -> str:
    where = ", ".join(f"{count} at {site}" for site, count in counts.items())
    return f"The study stopped before round 1. There are {key} that most sites lack: {where}."


def _from_all[ReplyT: Reply](answers: Answers[ReplyT]) -> dict[str, ReplyT]:
    if answers.rejected:
        raise QuorumError("planning", answers.rejected)
    return answers.replies
