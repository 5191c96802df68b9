"""Read a comparison's details.json, with any arms, and say what it shows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import fmean
from typing import Literal

from wardround.core.figures import Measure
from wardround.core.registry import find_task
from wardround.core.statistics.like_with_like import common_name, in_common_order, scored_by_all
from wardround.core.task import Json, Task
from wardround.report.pages import NO_SCORE, Answer, capitalised
from wardround.report.results import bounded_ends, site_groups, with_sites
from wardround.report.run_record import sites_in_order
from wardround.report.tables import Cell, Ends, Tone, figure_cell, number

ARMS = ("local", "federated", "personalised", "pooled")
Kind = Literal["figures", "lead"]
KINDS: tuple[Kind, Kind] = ("figures", "lead")
_VERDICTS: dict[Tone, tuple[str, str, str]] = {
    "good": ("Joining helped", "The federated model is better", "Better"),
    "bad": ("Better alone", "One site's model is better", "Worse"),
    "plain": ("No clear difference",) * 3,
}


@dataclass(frozen=True)
class Compared:
    details: Json

    @cached_property
    def task(self) -> Task:
        return find_task(self.details["study"]["task"])

    @cached_property
    def external(self) -> dict[str, bool]:
        return sites_in_order(self.details["study"])

    @cached_property
    def groups(self) -> dict[str, list[str]]:
        return site_groups(self.external)

    @cached_property
    def results(self) -> Json:
        """By metric, and by "METRIC/CLASS"."""
        return {**self.details["metrics"], **self.details.get("classes", {})}

    @cached_property
    def arms(self) -> list[str]:
        """The arms but for the ablations, which only a comparison on one machine has."""
        named = next((list(result["figures"]) for result in self.results.values()), [])
        others = [] if "pooled" in named else [arm for arm in named if arm not in ARMS]
        return [*(arm for arm in ARMS if arm in named), *others]

    @cached_property
    def rivals(self) -> list[str]:
        """The arms that the leading one is set against. The answers are about the first."""
        return [arm for arm in self.arms if arm in next(iter(self.results.values()))["lead"]]

    @property
    def leading(self) -> str:
        return next(arm for arm in self.arms if arm not in self.rivals)

    @cached_property
    def measures(self) -> dict[str, Measure]:
        """The judged metrics that are worth showing."""
        return {
            name: measure
            for name, measure in in_common_order(self.task, self.task.metrics).items()
            if name in self.results and (not measure.optional or self.scored_at(name))
        }

    @property
    def unshared(self) -> list[str]:
        """The classes that only one of two evaluated models has. Their means are then unlike."""
        return list(self.details.get("unshared", ()))

    def scored_at(self, metric: str) -> list[str]:
        """The sites with a figure, but for those at which it only repeats the metric's twin."""
        result, twin = self.results[metric], common_name(self.task, metric)
        if "alike" in result:
            return list(result["alike"])

        def values(name: str, site: str) -> list[float]:
            tables = self.results.get(name, {}).get("figures", {}).values()
            return [table["sites"][site]["value"] for table in tables if site in table["sites"]]

        sites = [site for site in self.external if values(metric, site)]
        return [s for s in sites if twin == metric or values(metric, s) != values(twin, s)]

    def figure(self, metric: str, kind: Kind, arm: str, row: str) -> Json | None:
        """Return the "value", "half_width" and "spread" in a row of `groups`."""
        table, sites = self.results[metric][kind][arm], self.sites_in(metric, row)
        terms: list[Json] = [table["sites"][site] for site in sites if site in table["sites"]]
        if not terms or row in self.external:
            return next(iter(terms), None)
        stored = [site for site in self.groups[row] if site in table["sites"]]
        if table["mean"] and self.results[metric].get("averaged", stored) == sites:
            return dict(table["mean"])
        return _mean(terms)

    def cell(self, metric: str, measure: Measure, kind: Kind, arm: str, row: str) -> Cell:
        if (figure := self.figure(metric, kind, arm, row)) is None:
            return figure_cell(None, measure)
        if kind == "lead":
            cell = figure_cell(figure["value"], measure, ends_of(figure, None), "+")
            if "/" in metric or not self.unshared:
                cell = replace(cell, tone=_tone(figure))
        else:
            cell = figure_cell(figure["value"], measure, ends_of(figure, measure))
            if (spread := figure.get("spread")) is not None:
                text = f"{cell.text} ± {number(spread, measure)}"
                cell = replace(cell, text=text, values={**cell.values, "SD of seeds": spread})
        return with_sites(cell, len(self.sites_in(metric, row)), len(self.groups[row]))

    def answers(self) -> list[Answer]:
        """Return the overall answer, if several sites make one, and then each site's."""
        return [self._answer(row) for row in self.groups]

    def sites_in(self, metric: str, row: str) -> list[str]:
        """The sites that the row's figures are of."""
        scored = self.scored_at(metric)
        sites = [site for site in self.groups[row] if site in scored]
        if row in self.external:
            return sites
        return scored_by_all(sites, (t["sites"] for t in self.results[metric]["figures"].values()))

    def _answer(self, row: str) -> Answer:
        found = (self._sentence(name, measure, row) for name, measure in self.measures.items())
        texts, tones = zip(*[*filter(None, found)] or [(NO_SCORE, "plain")], strict=True)
        return Answer(row.strip(), self.external.get(row, False), "\n".join(texts), tones[0])

    def _sentence(self, metric: str, measure: Measure, row: str) -> tuple[str, Tone] | None:
        if (ours := self.figure(metric, "figures", self.leading, row)) is None:
            return None
        cell = self.cell(metric, measure, "figures", self.leading, row)
        subject = f"{measure.title}{cell.note and f', at {cell.note},'}"
        subject += f" is {number(ours['value'], measure)}"
        rival, external = next(iter(self.rivals), ""), self.external.get(row, False)
        theirs, lead = (self.figure(metric, k, rival, row) if rival else None for k in KINDS)
        if theirs is None or lead is None:
            ends = cell.below and f" (95% interval {cell.below})"
            return f"{capitalised(subject)}{ends}.", "plain"
        other, joined = number(theirs["value"], measure), rival == "local"
        figures = f"{subject} for {self.leading} and {other} for {rival}"
        if joined:
            alone = "on average for one site" if external else "alone"
            figures = f"{subject} {self.leading} and {other} {alone}"
        if self.unshared:
            why = f"only one model has {', '.join(self.unshared)}"
            return f"Compare by {self.task.class_noun}, as {why}: {figures}.", "plain"
        if lead["half_width"] is None:
            return f"Too few patients to judge by: {figures}.", "plain"
        gain = self.cell(metric, measure, "lead", rival, row)
        verdict = _VERDICTS[gain.tone][external if joined else 2]
        ends = gain.below and f", 95% interval {gain.below}"
        return f"{verdict}: {figures} (gain {gain.text}{ends}).", gain.tone


def ends_of(figure: Json, bounded: Measure | None) -> Ends | None:
    value, width = figure["value"], figure["half_width"]
    if not width:
        return None
    return bounded_ends(value, width, bounded) if bounded else (value - width, value + width)


def _tone(lead: Json) -> Tone:
    if lead["half_width"] is None or abs(lead["value"]) <= lead["half_width"]:
        return "plain"
    return "good" if lead["value"] > 0 else "bad"


def _mean(terms: Sequence[Json]) -> Json:
    """Average sites' figures from their intervals alone, which errs on the wide side."""
    widths, width = [term["half_width"] for term in terms], None
    if None not in widths:
        # A seed moves all sites together, so with several the errors may add up in full.
        several_seeds = terms[0].get("spread") is not None
        width = (sum(widths) if several_seeds else math.hypot(*widths)) / len(terms)
    return {"value": fmean(term["value"] for term in terms), "half_width": width, "spread": None}
