"""A run's status in words and as a table, for the terminal and for the page."""

from collections.abc import Iterator, Mapping

from wardround.report.plan_text import about
from wardround.report.status.reading import SiteStatus, Status

_CONTINUES = "Start it again as before to continue."
_ENDINGS = {
    "interrupted": "It was interrupted",
    "failed": "It ended with an error, which its own output names,",
    "left": "It lost the coordinator",
}


def headline(status: Status) -> str:
    """Such as: "Running: 3 of 10 rounds done, about 5 minutes left"."""
    state = status.state.capitalize()
    if status.state == "finished":
        return f"{state} after round {status.round}" if status.round else state
    if not status.trains:
        return f"{state}: a test of given models, without training"
    if not status.rounds:
        return f"{state}: round 1 has not begun"
    if status.site and status.sites[status.site].external:
        return f"{state}: this site only tests the final model"
    most = "up to " * status.may_stop_early
    text = f"{state}: {status.round} of {most}{status.rounds} rounds done"
    if status.seconds_left:
        text += f", {about(status.seconds_left)} {'left' if status.state == 'running' else 'to go'}"
    return text


def explanation(status: Status) -> str:
    time = f"{status.time:%Y-%m-%d %H:%M:%S %Z}"
    when = f"at {time}, while {status.stage}" if status.stage else f"at {time}"
    match status.state:
        case "running":
            return f"As of {time}, it is {status.stage}." if status.stage else ""
        case "stopped" if status.ending:
            return f"{_ENDINGS[status.ending]} {when}. {_CONTINUES}"
        case "stopped":
            return f"It did not record how it ended. Its last entry is from {time}. {_CONTINUES}"
        case "killed":
            return f"Its process was ended from outside, or crashed, {when}. {_CONTINUES}"
        case "silent":
            return (
                f"Its last sign of life was {when}. Its process is frozen or killed, its machine "
                "is off, or its disk is full."
            )
    return f"It ended at {time}."


def warnings(status: Status) -> Iterator[str]:
    if away := [name for name, site in status.sites.items() if site.connected is False]:
        if status.site:
            yield "This site is not connected to the coordinator."
        elif not status.metrics:  # a site that has all it needs may leave
            yield f"Not connected: {', '.join(away)}."
    for name, reason in status.set_aside.items():
        yield f"{name} is set aside: {reason}."
    for name, reason in status.missing.items():
        yield f"{name} was left out of the last round: {reason}."
    if absent := (status.metrics or {}).get("missing"):
        yield f"Not connected for the final test: {', '.join(absent)}."
    if status.without_model:
        yield f"The model has not reached {', '.join(status.without_model)} yet."


def table(status: Status) -> tuple[list[str], list[list[str]]]:
    """Return the headings and a row for each site. A column that is empty is left out."""
    tested = (status.metrics or {}).get("sites", {})
    headings = ["Site", "Connected", "Now", f"Validation {status.metric}", f"Test {status.metric}"]
    rows = [
        [
            name + " (external)" * site.external,
            {True: "yes", False: "no", None: ""}[site.connected],
            "set aside" if name in status.set_aside else _work(status, site),
            _score(site.validation, status.metric, f" (round {site.validated_round})"),
            _score(tested.get(name, {}), status.metric),
        ]
        for name, site in status.sites.items()
    ]
    kept = [number for number in range(len(headings)) if any(row[number] for row in rows)]
    return [headings[n] for n in kept], [[row[n] for n in kept] for row in rows]


def _work(status: Status, site: SiteStatus) -> str:
    if status.state != "running" or not status.stage:
        return ""
    if site.connected is False and not status.site:
        return "must connect" if site.doing else ""
    if site.done:
        return f"{site.doing}, {site.done:.0%}"
    return site.doing or (
        "" if status.stage in ("starting", "reading data") else "waiting for others"
    )


def _score(scores: Mapping[str, float | None], metric: str | None, suffix: str = "") -> str:
    score = scores.get(metric or "")
    return "" if score is None else f"{score:.3f}{suffix}"
