"""Checks that need several sites at once: copied scans, shared ids, and labels that differ."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from wardround.core.cache import Cache
from wardround.core.cases import SplitCases
from wardround.core.cases.patient_ids import as_fingerprinted
from wardround.core.errors import Remarks, some_of, suggest
from wardround.core.seeds import digest
from wardround.core.study import Study
from wardround.core.study.outputs import how_to_agree, is_stray
from wardround.core.task import SPLITS, SiteData, Split, Survey
from wardround.imaging.label_names import lacking, plain_name, similar_name
from wardround.workflows.data_checks.site_check import SiteCheck

_COMPARED_AT_ONCE = 1024


class _Place(NamedTuple):
    site: str
    name: str
    split: Split


class SharedCases:
    """Finds scans and ids that sites share, so that none is scored on what another trains on."""

    def __init__(self, seen: Cache) -> None:
        self._seen = seen
        #: Every place of each scan that several sites have, by the scan's hash.
        self._copies: dict[str, list[_Place]] = {}
        self._can_leave_out: set[str] = set()

    def add(self, check: SiteCheck, data: SiteData, survey: Survey) -> None:
        if isinstance(data, SplitCases):
            self._can_leave_out.add(check.name)
        for sha256, here, earlier in self._met_before(check.name, survey.contents):
            self._copies.setdefault(sha256, [earlier]).append(here)
        # Only a note: hospitals number their patients independently.
        ids = (
            (f"id/{as_fingerprinted(patient)}", patient, split)
            for split in check.cases
            for patient in sorted({*data.patients(split)})
        )
        shared = [
            f"{here.name} ({here.split}; {earlier.split} at {earlier.site})"
            for _, here, earlier in self._met_before(check.name, ids)
            if earlier.split != here.split
        ]
        Remarks(notes=check.notes).count(
            shared, "Patients who may leak, as another site has their id in another split"
        )

    def settle(self, checks: Mapping[str, SiteCheck]) -> None:
        """Keep a copied scan only in its earliest split, so that a test may shrink but not leak."""
        same: dict[str, list[str]] = {site: [] for site in checks}
        left_out: dict[str, list[str]] = {site: [] for site in checks}
        for sha256, places in self._copies.items():
            first, *others = sorted(places, key=lambda place: SPLITS.index(place.split))
            for site, name, split in others:
                copy = f"{name} ({split}) is a copy of {first.name} ({first.split}) at {first.site}"
                if split == first.split:
                    same[site].append(f"{name} ({first.site})")
                elif site in self._can_leave_out:
                    checks[site].left_out.add(sha256)
                    left_out[site].append(copy)
                else:
                    checks[site].problems.append(f"{copy}. Remove one.")
        for site, check in checks.items():
            remarks = Remarks(notes=check.notes)
            remarks.count(same[site], "Cases that another site has too, in the same split")
            if left_out[site] and not check.trains and len(left_out[site]) >= check.cases["test"]:
                check.problems.append(
                    f"all of its cases are other sites', so none is left to test on: "
                    f"{some_of(left_out[site])}. Give it its own data."
                )
            else:
                remarks.count(
                    left_out[site], "Cases that another site has too, and are left out here"
                )

    def _met_before(
        self, site: str, entries: Iterable[tuple[str, str, Split]]
    ) -> Iterator[tuple[str, _Place, _Place]]:
        """Yield each key that an earlier site also had, with its place here and its place there."""
        places = ((key, _Place(site, name, split)) for key, name, split in entries)
        while batch := [(digest(key), key, at) for key, at in islice(places, _COMPARED_AT_ONCE)]:
            for stored, key, here in batch:
                if stored in self._seen:
                    earlier = _Place(*json.loads(self._seen[stored]))
                    if earlier.site != site:
                        yield key, here, earlier
            self._seen.store({stored: json.dumps(here).encode() for stored, _, here in batch})


def refuse_stray_names(checks: Sequence[SiteCheck], study: Study, key: str) -> None:
    """Add a problem for names that most sites lack. `key` is the unset option, such as "labels"."""
    trainers = [check for check in checks if check.trains]
    if not all(check.labels for check in trainers):  # a site's other problem hides its names
        return
    holders = Counter(plain_name(name) for check in trainers for name in check.labels)
    for check in trainers:
        if stray := [n for n in check.labels if is_stray(holders[plain_name(n)], len(trainers))]:
            check.problems.append(
                f"it has {key} that most training sites lack, and which every site's model would "
                f"then predict: {', '.join(stray)}. {how_to_agree(study, key)}"
            )


def compare_classes(checks: Sequence[SiteCheck]) -> None:
    trainers = [check for check in checks if check.trains]
    trained = list({plain_name(n): n for check in trainers for n in check.labels}.values())
    for check in (check for check in checks if check.labels):
        labels = list(check.labels)
        for name in dict.fromkeys([*lacking(trained, labels), *check.lacking]):
            alike = similar_name(name, labels)
            hint = f" If '{alike}' is the same, spell them alike." if alike else ""
            check.notes.append(
                f"'{name}' is not labelled here, so it is neither trained nor scored here.{hint}"
            )
        if not check.trains and all(t.labels for t in trainers):
            if (unknown := lacking(labels, trained)) == labels:
                check.problems.append(
                    f"The data labels none of these: {', '.join(trained)}. Give its classes, "
                    f"{some_of(labels)}, the names that the training sites use."
                )
            elif unknown:
                check.notes.append(f"Not scored, as no site trains them: {', '.join(unknown)}.")
    if trained and all(check.labels for check in trainers):
        trainers[0].problems += [
            f"The study asks for '{name}', which no training site labels. {suggest(name, trained)}"
            for name in lacking(trainers[0].lacking, trained)
        ]
