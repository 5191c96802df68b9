"""A study's privacy in plain sentences, for the terminal, the report and the model card."""

from collections.abc import Iterable, Mapping, Sequence

from wardround.core.study import FEWEST_TO_HIDE
from wardround.core.task import Json

AFTER_A_RESTART = (
    "Training started again without a faulty site. From the sums with and without that site, the "
    "coordinator can work out its sums before round 1, and its first update nearly or exactly."
)


def unhidden_parts(trainers: Mapping[str, Sequence[str]]) -> str:
    return (
        f"Secure aggregation cannot hide a part that fewer than {FEWEST_TO_HIDE} sites train in "
        f"a round, nor the sums from the same data: {_with_sites(trainers)}."
    )


def _with_sites(trainers: Mapping[str, Sequence[str]]) -> str:
    return "; ".join(f"{part} ({', '.join(sites)})" for part, sites in trainers.items())


def budgets_spent(rounds: Iterable[Json]) -> dict[str, Json]:
    """Each site's last "epsilon" and "delta" in the lines of rounds.jsonl."""
    return {
        site: {"epsilon": entry["epsilon"], "delta": entry["delta"]}
        for line in rounds
        for site, entry in line["sites"].items()
        if entry["epsilon"] is not None
    }


def privacy_statement(
    settings: Json,
    unhidden: Mapping[str, Sequence[str]],
    spent: Mapping[str, Json],
    restarts: int = 0,
    unhidden_earlier: Mapping[str, Sequence[str]] | None = None,
) -> list[str]:
    """Return two paragraphs: what the coordinator saw, and what the model may reveal."""
    masking = "There was no secure aggregation, so the coordinator saw each site's update."
    if settings["privacy"]["secure_aggregation"]:
        masking = "With secure aggregation, the coordinator saw only the sum of the sites' updates."
        if unhidden:
            masking = (
                "Secure aggregation hid only some of each site's update from the coordinator. "
                f"{unhidden_parts(unhidden)}"
            )
        if unhidden_earlier and unhidden_earlier != unhidden:
            masking += (
                " That holds only since a late site joined. Before, it could not hide: "
                f"{_with_sites(unhidden_earlier)}."
            )
        if restarts:
            masking = f"{masking.replace('saw only', 'saw')} {AFTER_A_RESTART}"
        if quorum := settings["federation"]["quorum"]:
            masking += (
                f" With the quorum of {quorum}, any {quorum} sites together with the coordinator "
                f"could have rebuilt another's update, and so could {quorum - 1} in a round with "
                f"only {quorum} sites."
            )
    return [masking, " ".join(_differential_privacy_sentences(settings, spent))]


def _differential_privacy_sentences(settings: Json, spent: Mapping[str, Json]) -> Iterable[str]:
    if (budget := settings["privacy"]["epsilon"]) is None:
        yield "There was no differential privacy, so the model may reveal something of a patient."
        return
    delta = max(entry["delta"] for entry in spent.values())
    yield (
        f"Each site's updates, and so the model, have differential privacy for each of its "
        f"patients, with epsilon at most {budget:g} and delta at most {delta:g}."
    )
    if settings["privacy"]["one_file_per_patient"]:
        yield "Where patients have no id, that holds for each file, and not for one with several."
    if settings["start_from"]:
        yield "It does not cover what an earlier model learnt without differential privacy."
    yield (
        "Outside the guarantee are the test scores, each site's numbers of cases and patients, "
        "its class names, and which parts it trains. No validation figure left a site."
    )
