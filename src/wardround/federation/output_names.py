"""Find the label names that most sites lack, without any name leaving a site.

Each site hashes its names and blinds them with its own secret. Then it blinds the other sites'
values again. Blinding is X25519, which is commutative, so two sites share a name exactly when their
twice-blinded lists share a value. Unlike a plain hash, such a value cannot be tested against a
guess (Meadows, IEEE Symposium on Security and Privacy, 1986).
"""

from collections.abc import Iterable, Mapping, Sequence

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from wardround.core.errors import InputError
from wardround.core.seeds import digest
from wardround.core.study import Study
from wardround.core.study.outputs import how_to_agree, is_stray
from wardround.federation.link import RESTARTED, Answers, Link, Question
from wardround.federation.messages import Message
from wardround.federation.replies import BlindedNames, Ready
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
        # Sorted by blinded value, so that the order reveals nothing about the names.
        self._names = dict(sorted(zip(blinded, names, strict=True)))

    def blinded(self) -> Message:
        return Message({"names": {self._site: list(self._names)}})

    def blind_again(self, names: Mapping[str, list[str]]) -> Message:
        if names[self._site] != list(self._names):
            return Message({"lacks_keys": True})
        others = {site: self._blind(values) for site, values in names.items() if site != self._site}
        return Message({"names": others})

    def note_stray(self, request: StrayNames) -> Message:
        stray = [name for value, name in self._names.items() if value in request.stray]
        here = f" This site's are: {', '.join(stray)}." if stray else " This site has none."
        fault = _disagreement(request.sites, self._key) + here
        self.disagreement = InputError(f"{fault} {how_to_agree(self._study, self._key)}")
        return Message({})

    def _blind(self, values: Iterable[str]) -> list[str]:
        points = (X25519PublicKey.from_public_bytes(bytes.fromhex(value)) for value in values)
        return [self._secret.exchange(point).hex() for point in points]


def on_late_names(own: Sequence[str], planned: Sequence[str], key: str) -> str | None:
    """Return a note on a late site's names that the model lacks. Raise if they may be misspelt."""
    here, there = ({plain_name(name): name for name in names} for names in (own, planned))
    if not (extra := ", ".join(here[name] for name in here if name not in there)):
        return None
    if lacking := ", ".join(there[name] for name in there if name not in here):
        raise InputError(
            f"The study's model has the {key} {lacking}, which this site lacks, and this site has "
            f"{extra}, which the model lacks. Spell them as the model does, or remove them."
        )
    return f"The study's model was begun without these {key}, so they are not learnt: {extra}."


def require_agreement(link: Link, study: Study, key: str) -> None:
    """The coordinator's side. If most sites lack a name, tell the sites and raise InputError."""
    sites = study.training_sites
    compared: Answers[BlindedNames] | None = None
    while (
        compared is None or RESTARTED in compared.rejected.values()
    ):  # a restart changes the secret
        answers = link.ask(sites, Question("planning", BlindNames(), BlindedNames))
        blinded = answers.from_all("planning")
        once = {site: reply.names.get(site, []) for site, reply in blinded.items()}
        compared = link.ask(sites, Question("planning", CompareNames(names=once), BlindedNames))
    twice = {site: reply.names for site, reply in compared.from_all("planning").items()}
    stray = {site: _stray_values(site, once[site], twice) for site in sites}
    if counts := {site: len(values) for site, values in stray.items() if values}:
        notices = {site: StrayNames(sites=counts, stray=values) for site, values in stray.items()}
        link.ask(sites, Question("planning", notices, Ready))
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
