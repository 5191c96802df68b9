"""What a site and the coordinator must agree on, before the site takes any request."""

from importlib.metadata import version
from pathlib import Path

from wardround.core.study import Study, differences
from wardround.core.task import Json
from wardround.encoders.pretrained import find_pretrained
from wardround.engines.errors import DeclinedError

# These concern only a site's own files, so it may set them as it needs.
_OWN_KEYS = ("patient_pattern", "skip_damaged")


def terms_of(study: Study, site: str) -> Json:
    """Return the version, settings and encoder hashes. Raises if this machine lacks an encoder.

    Other sites' settings are left out except for their roles, and so are the site's own keys.
    """
    settings = study.settings()
    table = {key: value for key, value in settings["sites"][site].items() if key not in _OWN_KEYS}
    roles = {name: {"role": other.role} for name, other in study.sites.items()}
    return {
        "wardround": version("wardround"),
        "study": settings
        | {"sites": roles | {site: table}, "start_from": bool(study.earlier_model)},
        "encoders": {
            Path(name).name: find_pretrained(name).sha256 for name in study.options.encoders()
        },
    }


def require_same_terms(expected: Json, offered: Json) -> None:
    if offered["wardround"] != expected["wardround"]:
        raise DeclinedError(
            f"The coordinator runs version {offered['wardround']} of wardround, and this site "
            f"version {expected['wardround']}. Install the same at both.",
            [f"the version of wardround ({expected['wardround']} at the site)"],
        )
    if found := list(differences(expected["study"], offered["study"])):
        lines = "".join(f"\n  {key}: {here!r} here, {there!r} there" for key, here, there in found)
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
