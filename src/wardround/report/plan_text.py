"""The sentences on a study's plan, for the terminal, the report and the model card."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:  # these import PyTorch, which `status` must not wait for
    from wardround.core.study.sizing import Sizing
    from wardround.core.task import Json


def on_plan(federation: Json, sizing: Sizing | None) -> str:
    """What the terminal says before round 1. `federation` is that table, as it is trained."""
    rounds = _counted(federation["rounds"], "round")
    most = "up to " * federation["stop_early"]
    schedule = f"The plan: {most}{rounds} of {work_of_a_round(federation)} at each site."
    return " ".join([schedule, *on_sizing(sizing)])


def work_of_a_round(federation: Json) -> str:
    steps, epochs = federation["local_steps"], federation["local_epochs"] or 1
    return _counted(steps, "step") if steps else _counted(epochs, "epoch")


def on_sizing(sizing: Sizing | None) -> list[str]:
    if sizing is None:
        return []
    planned: list[str] = []
    inherited: list[str] = []
    for table, values in sizing.values.items():
        for key, value in values.items():
            if value is not None and key != "stop_early":
                kind = inherited if key in sizing.inherited else planned
                kind.append(f"{table}.{key} = {json.dumps(value)}")
    cases = _counted(sum(sizing.cases.values()), "training case")
    device = "GPUs" if sizing.on_gpu else "a CPU"
    sentences = [f"Planned for {cases} on {device}: {', '.join(planned)}."] * bool(planned)
    return sentences + [f"The earlier model gives {', '.join(inherited)}."] * bool(inherited)


def on_late_sites(late: Mapping[str, int], dropped: int) -> list[str]:
    """`late` has each late site's first round. `dropped` rounds were left out to take them in."""
    sentences = [f"{site} trained only from round {n}." for site, n in late.items() if n > 1]
    if dropped:
        rounds = "One round was" if dropped == 1 else f"{dropped} rounds were"
        sentences.append(f"{rounds} dropped, to take in a late site.")
    return sentences


def on_early_stop(rounds: int, planned: int) -> list[str]:
    text = f"Validation had stopped gaining, so training ended after {rounds} of {planned} rounds."
    return [text] * (rounds < planned)


def about(seconds: float) -> str:
    if seconds < 60:
        return "under a minute"
    if seconds < 100 * 60:
        return f"about {_counted(round(seconds / 60), 'minute')}"
    return f"about {float(f'{seconds / 3600:.2g}'):g} hours"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
