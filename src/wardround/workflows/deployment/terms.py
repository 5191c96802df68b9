"""What a site and the coordinator must agree on, before the site takes any request."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path

from wardround.core.privacy.consent import consent_line, lacking_consent
from wardround.core.privacy.statements import unhidden_parts
from wardround.core.study import Study, differences
from wardround.core.task import Json
from wardround.encoders.pretrained import find_pretrained
from wardround.engines.errors import DeclinedError, NoConsentError

# These concern only a site's own files, so it may set them as it needs.
_OWN_KEYS = ("patient_pattern", "skip_damaged")


def terms_of(study: Study, site: str) -> Json:
    """Return the version, settings and encoder hashes. Raises if this machine lacks an encoder.

    Other sites' settings are left out except for their roles, and so are the site's own keys.
    """
    settings = study.settings()
    table = {key: value for key, value in settings["sites"][site].items() if key not in _OWN_KEYS}
    roles = {name: {"role": other.role} for name, other in study.sites.items()}
    # A model that is only evaluated checks its encoder's hash itself.
    encoders = [] if study.evaluated else study.options.encoders()
    return {
        "wardround": version("wardround"),
        "study": settings
        | {"sites": roles | {site: table}, "start_from": bool(study.earlier_model)}
        | {"compare_with_local": study.compare_with_local},
        "encoders": {Path(name).name: find_pretrained(name).sha256 for name in encoders},
    }


def require_same_terms(expected: Json, offered: Json) -> None:
    if offered["wardround"] != expected["wardround"]:
        raise DeclinedError(
            f"The coordinator runs version {offered['wardround']} of wardround, and this site "
            f"version {expected['wardround']}. Install the same at both.",
            [f"the version of wardround ({expected['wardround']} at the site)"],
        )
    if found := list(differences(expected["study"], offered["study"])):
        lines = "".join(f"\n  {key}: {_sides(key, here, there)}" for key, here, there in found)
        raise DeclinedError(
            f"The coordinator asks for another study than this site's, and is refused:{lines}\n"
            "Give `serve` and `join` the same study file and the same --set.",
            [key for key, _, _ in found],
        )
    for name, here, there in differences(expected["encoders"], offered["encoders"]):
        raise DeclinedError(
            f"The encoder {name} has other weights here ({here}) than at the coordinator "
            f"({there}). Carry in the copy that `wardround fetch` makes there.",
            [f"the weights of the encoder {name}"],
        )


def _sides(key: str, here: object, there: object) -> str:
    if key == "evaluate" and isinstance(here, list) and isinstance(there, list):
        if here == there[::-1]:
            return "the same two models, but in the other order. The new one comes first"
        ours, theirs = (", ".join(str(sha256)[:12] for sha256 in side) for side in (here, there))
        return f"the models' hashes begin with {ours or 'none'} here, {theirs or 'none'} there"
    if isinstance(here, dict) or isinstance(there, dict):
        return "only this site's study has it" if here else "only the coordinator's study has it"
    return f"{here!r} here, {there!r} there"


def require_consent(study: Study, site: str, unhidden: Mapping[str, Sequence[str]]) -> None:
    """Refuse to send what masking cannot hide, unless the site's own study file allows it."""
    given = study.sites[site].consent
    if lacking := lacking_consent(site, given, unhidden):
        line = "put this line in place of `consent`" if given else "add this line"
        raise NoConsentError(
            f"{unhidden_parts({key: unhidden[key] for key in lacking})}\nThe coordinator would see "
            "this site's share of that, alone or added to one other, so it has not been sent. If "
            f"your hospital agrees, {line} under [sites.{site}] in your own study file, and "
            f"start again:\n  {consent_line([*given, *lacking])}",
            lacking,
        )
