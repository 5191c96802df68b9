"""Write the sheet for a whole study, or for one of its sites."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from wardround.core.files import read_start, write_bytes
from wardround.core.privacy.consent import consent_line, consent_name, lacking_consent
from wardround.core.study import Study
from wardround.core.task import Task
from wardround.core.task_abilities import TaskWithOptionalParts
from wardround.report.pages import capitalised, render_page
from wardround.report.sheet import leaving
from wardround.report.sheet.exposure import Exposed, SiteFacts, exposed_outputs, exposed_parts
from wardround.report.sheet.leaving import listed

SHEET_FILE = "data-protection.html"
_MOST_GROUPS = 2


@dataclass(frozen=True)
class Sheet:
    study: Study
    task: Task
    study_file: Path
    #: The site that it is for. None for the whole study.
    site: str | None
    #: What the data at hand shows, for each training site that has been read.
    facts: Mapping[str, SiteFacts]

    def write(self, file: Path) -> bool:
        """Write the sheet, and return whether that changed the file."""
        content = self._html().encode(errors="replace")
        if is_new := read_start(file, len(content) + 1) != content:
            write_bytes(file, content)
        return is_new

    def _html(self) -> str:
        study, trains = self.study, bool(self._training_sites)
        external = [name for name in study.sites if name not in study.training_sites]
        return render_page(
            "sheet.html",
            site=self.site,
            study_file=self.study_file.name,
            study=study,
            trains=trains,
            trainers=listed(study.training_sites),
            everyone=listed(list(study.sites)),
            testers=listed(external),
            is_plug_in=not type(self.task).__module__.startswith("wardround."),
            rows=list(leaving.what_leaves(study, self.task, trains=trains)),
            small_groups=leaving.on_small_groups(study),
            why_unmasked=leaving.why_unmasked(study),
            exposed=[*self._on_parts(), *self._on_outputs()],
            table=table_of(self.site or "SITE"),
            consents=self._consent_rows(),
            risks=list(leaving.remaining_risks(study, self.facts)) if trains else [],
            read=listed(sorted(self.facts)),
        )

    def consents(self) -> dict[str, str]:
        """The line that each site's study file lacks, for what is sure not to be hidden."""
        unhidden = {one.key: one.sites for one in self._parts + self._outputs if one.is_certain}
        lines = {}
        for site in self._training_sites:
            given = self.study.sites[site].consent
            if lacking := lacking_consent(site, given, unhidden):
                lines[site] = consent_line([*given, *lacking])
        return lines

    @property
    def _training_sites(self) -> list[str]:
        trainers = [] if self.study.evaluated else self.study.training_sites
        return [name for name in trainers if self.site in (None, name)]

    @cached_property
    def _parts(self) -> list[Exposed]:
        return self._own(exposed_parts(self.study, self.task, self.facts))

    @cached_property
    def _outputs(self) -> list[Exposed]:
        return self._own(exposed_outputs(self.study, self.task, self.facts))

    def _own(self, exposed: Sequence[Exposed]) -> list[Exposed]:
        return [one for one in exposed if set(one.sites) & set(self._training_sites)]

    def _consent_rows(self) -> list[tuple[str, str]]:
        """Each line, after who needs it and when."""
        # All outputs may be in doubt, and a line with all of them would invite blanket consent.
        exposed = self._parts + [one for one in self._outputs if one.is_certain]
        groups: dict[tuple[str, str], list[str]] = {}
        for site in self._training_sites:
            given = self.study.sites[site].consent
            own = [one for one in exposed if site in one.sites]
            certain = [one for one in own if one.is_certain]
            needs = {
                "Needed": [one for one in certain if site in one.trainers],
                "Needed if the hospital has such data": certain,
                "Needed if too few hospitals have such data": own,
            }
            lines = {consent_line(given): "This study file already gives consent"} if given else {}
            for when, unhidden in needs.items():
                if lacking := lacking_consent(site, given, {one.key: [site] for one in unhidden}):
                    lines.setdefault(consent_line([*given, *lacking]), when)
            for line, when in lines.items():
                groups.setdefault((when, line), []).append(table_of(site))
        return [(f"{when}, under {listed(at)}:", line) for (when, line), at in groups.items()]

    def _on_parts(self) -> Iterator[tuple[bool, str]]:
        """Yield whether it is certain, and a sentence. All optional parts have the same sites."""
        if not (parts := self._parts):
            return
        assert isinstance(self.task, TaskWithOptionalParts)
        optional, first = self.task.optional_parts(self.study.options), parts[0]
        what = listed([f'{optional.meanings[part.key]} ("{part.key}")' for part in parts])
        yield first.is_certain, f"{capitalised(what)}. {_on_sites(first, f'with {optional.need}')}"

    def _on_outputs(self) -> Iterator[tuple[bool, str]]:
        kind = self.task.outputs_key
        if kind is None or not self.study.privacy.secure_aggregation:
            return
        groups: dict[tuple[bool, str], list[str]] = {}
        for one in sorted(self._outputs, key=lambda one: not one.is_certain):
            sites = _on_sites(one, "that label it")
            groups.setdefault((one.is_certain, sites), []).append(f'"{consent_name(one.key)}"')
        for (is_certain, sites), names in list(groups.items())[:_MOST_GROUPS]:
            each = "each of " * (len(names) > 1)
            yield is_certain, f"What the model learns of {each}{listed(names)}. {sites}"
        for is_certain in (True, False):
            rest = [key for key in list(groups)[_MOST_GROUPS:] if key[0] == is_certain]
            if names := [name for key in rest for name in groups[key]]:
                yield is_certain, f"Likewise, what the model learns of {listed(names)}."
        is_unread = self.site not in self.facts and len(self.facts) < len(self.study.training_sites)
        if is_unread and getattr(self.study.options, kind) is None:
            yield (
                False,
                f"What the model learns of a finding or structure that fewer than "
                f"{self.study.fewest_to_hide_an_output} hospitals label. The study does not list "
                f"its {kind}, so this depends on each hospital's data.",
            )


def table_of(site: str) -> str:
    """The heading of a site's table in the study file."""
    return f"[sites.{site}]" if re.fullmatch(r"[A-Za-z0-9_-]+", site) else f'[sites."{site}"]'


def _on_sites(exposed: Exposed, having: str) -> str:
    text = f"Masking needs {exposed.needed} hospitals {having}"
    if exposed.is_certain:
        most = "at most" if exposed.undecided else "only"
        return f"{text}, and the study has {most} {len(exposed.sites)}: {listed(exposed.sites)}."
    known = f" Known so far: {listed(exposed.trainers)}." * bool(exposed.trainers)
    return f"{text}.{known} It depends on the data of {listed(exposed.undecided)}."
