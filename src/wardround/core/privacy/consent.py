"""A site's consent to send what secure aggregation cannot hide. It is in its own study file."""

import json
from collections.abc import Collection, Iterable, Mapping

OUTPUT = "the output "


def consent_name(key: str) -> str:
    """The word in `consent` for a key of `Plan.unhidden`: a part's or an output's name."""
    return key.removeprefix(OUTPUT)


def consent_line(keys: Iterable[str]) -> str:
    """The line that a site adds to its own table of the study file."""
    names = list(dict.fromkeys(map(consent_name, keys)))
    return f"consent = {json.dumps(names, ensure_ascii=False)}"


def lacking_consent(
    site: str, given: Collection[str], unhidden: Mapping[str, Collection[str]]
) -> list[str]:
    """The unhidden parts and outputs that the site trains, and has not consented to."""
    agreed = {name.strip().casefold() for name in given}
    return [
        key
        for key, sites in unhidden.items()
        if site in sites and consent_name(key).strip().casefold() not in agreed
    ]
