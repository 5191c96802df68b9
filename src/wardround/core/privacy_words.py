"""A study's privacy in plain sentences, for the terminal, the report and the model card."""

from collections.abc import Mapping, Sequence

from wardround.core.study import FEWEST_TO_HIDE


def unhidden_parts(trainers: Mapping[str, Sequence[str]]) -> str:
    parts = "; ".join(f"{part} ({', '.join(sites)})" for part, sites in trainers.items())
    return (
        f"Secure aggregation cannot hide a part that fewer than {FEWEST_TO_HIDE} sites train, "
        f"nor the sums from the same data: {parts}."
    )
