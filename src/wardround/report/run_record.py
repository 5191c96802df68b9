"""Read a run for its report. Only the coordinator's files are read, and never a site's."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from wardround.core.files import read_json, read_json_lines
from wardround.core.registry import find_task
from wardround.core.task import Json
from wardround.report.results import Results


@dataclass(frozen=True)
class RunRecord:
    begun: Json
    model: Json
    rounds: list[Json]
    metrics: Json
    details: Json

    @classmethod
    def read(cls, folder: Path) -> Self:
        return cls(
            read_json(folder / "run.json"),
            read_json(folder / "model" / "model.json"),
            read_rounds(folder),
            read_json(folder / "metrics.json"),
            read_json(folder / "details.json"),
        )

    @property
    def study(self) -> Json:
        study: Json = self.begun["study"]
        return study

    @cached_property
    def results(self) -> Results:
        scores = self.metrics["sites"], self.details, self.model.get("calibration")
        return Results(find_task(self.study["task"]), sites_in_order(self.study), *scores)

    def curve(self, site: str, *keys: str) -> tuple[list[int], list[float]]:
        """Return the rounds in which the site reported a value under `keys`, and those values."""
        rounds, values = [], []
        for line in self.rounds:
            value = line["sites"].get(site)
            for key in keys:
                value = (value or {}).get(key)
            if value is not None:
                rounds.append(line["round"])
                values.append(value)
        return rounds, values


def read_results(folder: Path) -> Results:
    """Read a finished run's scores. A site that joined has no rounds, and once had no details."""
    details = read_json(file) if (file := folder / "details.json").exists() else {}
    begun, model = read_json(folder / "run.json"), read_json(folder / "model" / "model.json")
    return RunRecord(begun, model, [], read_json(folder / "metrics.json"), details).results


def read_evaluation(out: Path, model: Path) -> Results:
    """Read what `evaluate` wrote for the `model` folder."""
    record, scores = read_json(model / "model.json"), read_json(out / "metrics.json")["sites"]
    details, external = read_json(out / "details.json"), dict.fromkeys(scores, False)
    return Results(find_task(record["task"]), external, scores, details, record["calibration"])


def evaluated_results(details: Json, metrics: Json, calibration: Json | None = None) -> Results:
    """The scores of the first model in a study's `evaluate`, from the comparison's `details`."""
    study = details["study"]
    scores = metrics["sites"], details["tested"], calibration
    return Results(find_task(study["task"]), sites_in_order(study), *scores)


def read_rounds(folder: Path) -> list[Json]:
    return read_json_lines(folder / "rounds.jsonl")


def participation(sites: Iterable[str], rounds: Sequence[Json], kept: int) -> Json:
    """Count each site's "rounds", "of" all up to the `kept` one, and note its last "rejection"."""
    lines = [line for line in rounds if line["round"] <= kept]
    by_site: Json = {site: {"rounds": 0, "of": len(lines), "rejection": None} for site in sites}
    for line in lines:
        for site, entry in by_site.items():
            if site in line["sites"]:
                entry["rounds"] += 1
            else:
                entry["rejection"] = line.get("rejected", {}).get(site)
    return by_site


def sites_in_order(study: Json) -> dict[str, bool]:
    """Map each site to whether it is external, with the training sites first."""
    external = {name: site["role"] == "external" for name, site in study["sites"].items()}
    return dict(sorted(external.items(), key=lambda pair: pair[1]))
