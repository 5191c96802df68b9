"""A run's rounds so far, and the time that the others should take."""

import datetime
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, median_low
from typing import Any

from wardround.core.files import read_json_lines

#: A line of rounds.jsonl.
Round = dict[str, Any]

_RECENT_ROUNDS = 40


def rounds_at_site(traffic: Path, site: str) -> tuple[list[Round], dict[str, str]]:
    """Return what a site's traffic.jsonl tells of the rounds, and of the sites that are set aside.

    The rounds are like the coordinator's, with only this site in them.
    """
    rounds: dict[int, Round] = {}
    request: dict[str, Any] = {}
    set_aside: dict[str, str] = {}
    number, restarts, began = 0, 0, 0.0
    for line in read_json_lines(traffic):
        if "received" in line:
            request = line["received"]
            now = datetime.datetime.fromisoformat(line["time"]).timestamp()
            set_aside = request.get("set_aside", set_aside)
            if request.get("restarts", 0) > restarts:
                rounds, restarts = {}, request["restarts"]
            if request.get("ask") == "train" and request["round"] != number:
                if number in rounds and request["round"] == number + 1:
                    rounds[number]["seconds"] = now - began
                number, began = request["round"], now
        elif request.get("ask") == "train" and "round" in line["sent"]:
            rounds[number] = {"round": number, "sites": {site: {"loss": line["sent"]["loss"]}}}
            rounds[number]["rejected"] = request.get("rejected", {})  # of the round before
            if end := request.get("cool_down"):
                rounds[number]["stops_after"] = end["last"]
        elif request.get("ask") == "validate" and number in rounds and "metrics" in line["sent"]:
            rounds[number]["sites"][site]["validation"] = line["sent"]["metrics"]
    return list(rounds.values()), set_aside


def seconds_left(rounds: Sequence[Round], last: int, validate_every: int) -> float | None:
    """Estimate the rounds up to `last` from the recent ones. None if none has been timed."""
    timed = [line for line in rounds if "seconds" in line]
    if not timed:
        return None
    by_kind: dict[bool, list[float]] = {False: [], True: []}
    for line in timed:
        by_kind[line["round"] % validate_every == 0].append(line["seconds"])
    plain = _usual(by_kind[False] or by_kind[True])
    validated = _usual(by_kind[True] or by_kind[False])
    return sum(
        plain if number % validate_every and number < last else validated
        for number in range(rounds[-1]["round"] + 1, last + 1)
    )


def _usual(seconds: Sequence[float]) -> float:
    """The mean, without the rounds that waited for a site to come back."""
    recent = seconds[-_RECENT_ROUNDS:]
    # A site's record has whole seconds, so the median of quick rounds is 0.
    longest = 3 * median_low(recent) + 2
    return fmean(one for one in recent if one <= longest)
