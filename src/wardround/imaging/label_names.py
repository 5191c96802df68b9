"""Match the names of classes, labels and columns, which each site spells a little differently."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import chain
from typing import Annotated

from pydantic import AfterValidator, Field

from wardround.core.errors import InputError, raise_problems
from wardround.core.progress import Progress

#: The most classes or labels that a model may have.
MAX_CLASSES = 1000
_SIDED_WORDS = re.compile(
    r"(left|right).*|[lr]t?|links|linke[rs]?|rechte?[rs]?|gauche|droite?|[sd]x|sinistr[oa]|destr[oa]"
    r"|izquierd[oa]|derech[oa]"
)


@lru_cache(maxsize=4096)  # training calls this for every box of every batch
def plain_name(name: str) -> str:
    """Normalise case, accents and separators, so that `Patient ID` equals `patient-id`."""
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFC", name.strip().casefold()))


def _distinct(names: list[str]) -> list[str]:
    if len({plain_name(name) for name in names}) < len(names):
        raise ValueError("a name is there twice")
    return names


DistinctNames = Annotated[
    list[str], Field(min_length=1, max_length=MAX_CLASSES), AfterValidator(_distinct)
]


def agree_on_names(wanted: Sequence[str] | None, by_site: Iterable[Sequence[str]]) -> list[str]:
    """Return the names that the study asks for, or else all that the training sites have."""
    known: dict[str, str] = {}
    for name in chain.from_iterable(by_site):
        known.setdefault(plain_name(name), name)
    missing = lacking(wanted or (), list(known.values()))
    raise_problems([f"The study asks for '{n}', which no training site labels." for n in missing])
    return list(wanted or known.values())


def compare_names(of_model: Sequence[str], of_site: Sequence[str], progress: Progress) -> None:
    """Warn of names that only the model or only the site has. Raise if they share none."""
    unknown, unlabelled = lacking(of_site, of_model), lacking(of_model, of_site)
    if len(unknown) == len(of_site):
        raise InputError(f"The data labels none of these: {', '.join(of_model)}.")
    if unknown:
        progress.warn(f"Not scored, as the model does not know them: {', '.join(unknown)}.")
    if unlabelled:
        progress.warn(f"Not labelled here, so neither trained nor scored: {', '.join(unlabelled)}.")


def lacking(names: Sequence[str], others: Sequence[str]) -> list[str]:
    known = set(map(plain_name, others))
    return [name for name in names if plain_name(name) not in known]


def similar_name(name: str, others: Iterable[str]) -> str | None:
    """Find a near spelling, or a shorter or longer form: `Effusion` for `Pleural Effusion`."""
    key, known = plain_name(name), {plain_name(other): other for other in others}
    alike = difflib.get_close_matches(key, known, n=1, cutoff=0.8) or [
        other for other in known if f"_{other}_" in f"_{key}_" or f"_{key}_" in f"_{other}_"
    ]
    return known[alike[0]] if alike else None


def names_a_side(classes: Sequence[str]) -> bool:
    """Whether a class is left or right. Mirroring would show a left kidney on the right side."""
    words = (word for name in classes for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name))
    return any(_SIDED_WORDS.fullmatch(word.lower()) for word in words)
