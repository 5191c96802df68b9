"""Let a stored run take in sites that were added to its study file after it began."""

import copy

from wardround.core.study import Study
from wardround.core.study.stored import defaults_of
from wardround.core.task import Json


def added_sites(study: Study, begun: Json) -> list[str]:
    """The study's sites that the run lacks. `begun` is as in its run.json."""
    return sorted(study.sites.keys() - begun["study"]["sites"].keys())


def with_added_sites(study: Study, begun: Json) -> Json:
    """Return the run's record with the added sites, and the settings that follow from their number.

    More training sites may need a larger quorum. A third turns secure aggregation on.
    """
    record, settings, defaults = copy.deepcopy(begun), study.settings(), defaults_of(study)
    stored, stored_defaults = record["study"], record.get("defaults", {})
    added = added_sites(study, begun)
    for site in added:
        stored["sites"][site] = settings["sites"][site]
        stored_defaults[f"sites.{site}"] = defaults[f"sites.{site}"]
    if set(added).isdisjoint(study.training_sites):
        return record
    following = [("federation", "quorum")]
    if study.privacy.secure_aggregation:
        following += [("privacy", "secure_aggregation"), ("federation", "compression")]
    for table, key in following:
        stored[table][key] = settings[table][key]
        if key in stored_defaults.get(table, {}):
            stored_defaults[table][key] = settings[table][key]
    return record
