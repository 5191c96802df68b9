"""Read a run's status from its folder, without changing or locking anything."""

import datetime
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from wardround.core.errors import InputError
from wardround.core.files import RUN_LOCK, read_json, read_json_lines
from wardround.report.status.heartbeat import Ending, Heartbeat, State, is_held_open
from wardround.report.status.history import Round, rounds_at_site, seconds_left


@dataclass(frozen=True)
class SiteStatus:
    external: bool = False
    #: None unless the run is running and has sites on other machines.
    connected: bool | None = None
    #: Such as "training". Empty while it waits.
    doing: str = ""
    #: How far it is with that, from 0 to 1, if it has said.
    done: float | None = None
    #: Its latest validation scores, and their round.
    validation: Mapping[str, float | None] = field(default_factory=dict)
    validated_round: int | None = None


@dataclass(frozen=True)
class Status:
    folder: Path
    #: "running", "stopped", "killed" or "finished", or "silent" if its process gives no sign.
    state: State
    #: How a stopped run ended, if it is known.
    ending: Ending | None
    #: When it was last known to run.
    time: datetime.datetime
    #: The site whose folder this is. None for the coordinator's.
    site: str | None
    #: Such as "training". Empty if it is not known, or the run is finished.
    stage: str
    #: False if the study only tests given models.
    trains: bool
    #: The number of rounds that are done, and of all rounds once they are planned.
    round: int
    rounds: int | None
    #: Whether the run may still decide to end before `rounds`.
    may_stop_early: bool
    seconds_left: float | None
    #: At a site, only that site.
    sites: Mapping[str, SiteStatus]
    #: Why each faulty site no longer trains, and why each other was left out of the last round.
    set_aside: Mapping[str, str]
    missing: Mapping[str, str]
    #: The sites that do not have the final model yet.
    without_model: Sequence[str]
    #: The name of the task's main metric, once a score is known.
    metric: str | None
    #: The content of metrics.json, once the run is finished.
    metrics: Mapping[str, Any] | None
    #: The lines of rounds.jsonl or, at a site, its own part of them.
    history: Sequence[Round] = field(repr=False)


def read_status(folder: Path) -> Status:
    beat = Heartbeat.read(folder)
    # A run from before 0.3.0 has no heartbeat.
    process = beat.state if beat else "running" if is_held_open(folder / RUN_LOCK) else "stopped"
    begun, metrics = _optional(folder / "run.json"), _optional(folder / "metrics.json")
    site = beat.site if beat else _site_of(folder, begun)
    log = _log_of(folder, site)
    history, set_aside = [], begun.get("set_aside", {})
    if log.exists():
        history, set_aside = (
            rounds_at_site(log, site) if site else (read_json_lines(log), set_aside)
        )

    # The heartbeat outlives the final test while the model is handed over or compared.
    is_finished = bool(metrics) and (not beat or beat.ending == "left")
    study = begun.get("study", {"sites": {}, "federation": {}})
    roles = beat.roles if beat else {name: s["role"] for name, s in study["sites"].items()}
    early_end = next((line["stops_after"] for line in history if "stops_after" in line), None)
    trains = beat.trains if beat else not study.get("evaluate")
    rounds = (early_end or study["federation"].get("rounds")) if trains else None
    left = None
    if rounds and not metrics:
        left = seconds_left(history, rounds, study["federation"]["validate_every"])
        if left is None:
            left = _optional(folder / "plan.json").get("expected_seconds")
    live = beat.sites if beat and process == "running" else {}
    sites = {
        name: SiteStatus(role == "external", **live.get(name, {}), **_validation(history, name))
        for name, role in roles.items()
        if site in (None, name)
    }
    written = [file for file in (log, folder / "metrics.json") if file.exists()] or [folder]
    time = beat.time if beat else max(file.stat().st_mtime for file in written)
    scores = [metrics.get("mean", {}), *(one.validation for one in sites.values())]
    return Status(
        folder=folder,
        state="finished" if is_finished else process,
        ending=beat.ending if beat else None,
        time=datetime.datetime.fromtimestamp(time).astimezone(),
        site=site,
        stage=beat.stage if beat and not is_finished else "",
        trains=trains,
        round=history[-1]["round"] if history else 0,
        rounds=rounds,
        may_stop_early=bool(study["federation"].get("stop_early") and not early_end),
        seconds_left=left,
        sites=sites,
        set_aside=set_aside,
        missing=history[-1].get("rejected", {}) if history else {},
        without_model=_without_model(folder, list(roles)) if metrics and beat and not site else [],
        metric=_main_metric([name for one in scores for name in one]),
        metrics=metrics or None,
        history=history,
    )


def _main_metric(names: Sequence[str]) -> str | None:
    """As `like_with_like.main_metric`, which needs the task, and so PyTorch."""
    if not names:
        return None
    return twin if (twin := f"{names[0]}_image_only") in names else names[0]


def _optional(file: Path) -> dict[str, Any]:
    return dict(read_json(file)) if file.exists() else {}


def _site_of(folder: Path, begun: Mapping[str, Any]) -> str | None:
    """The coordinator's folder has no site's own files, and only a site's lists no cases."""
    sites = _sites_here(folder)
    return sites[0] if len(sites) == 1 and not begun.get("cases") else None


def _sites_here(folder: Path) -> list[str]:
    # A name in brackets is no site's, such as that of the earlier models' records.
    return [site.name for site in folder.glob("sites/[!(]*/")]


def _log_of(folder: Path, site: str | None) -> Path:
    if site is None:
        return folder / "rounds.jsonl"
    own = folder / "sites" / site
    if own.exists() and not os.access(own, os.X_OK):
        raise InputError(f"Only its owner can read {own}. Run this as the user who runs the site.")
    return own / "traffic.jsonl"


def _validation(history: Sequence[Round], site: str) -> dict[str, Any]:
    for line in reversed(history):
        if scores := line["sites"].get(site, {}).get("validation"):
            return {"validation": scores, "validated_round": line["round"]}
    return {}


def _without_model(folder: Path, sites: Sequence[str]) -> list[str]:
    """The checkpoint is kept until every site has the model."""
    checkpoint = folder / "checkpoint"
    if not checkpoint.exists() or _sites_here(folder):
        return []
    handed = checkpoint / "handed-over.json"
    reached = read_json(handed) if handed.exists() else []
    return [site for site in sites if site not in reached]
