"""One site's images, reports and labels, checked and split."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from typing import Self

import numpy as np
from numpy.typing import NDArray

from wardround.core.cache import Cache
from wardround.core.cases import SplitCases, pooled_cases
from wardround.core.cases.patient_ids import as_fingerprinted
from wardround.core.errors import InputError, Remarks, raise_problems
from wardround.core.faults import Fault
from wardround.core.progress import Progress
from wardround.core.seeds import digest
from wardround.core.task import Json, Split, Survey, Tile
from wardround.imaging.archives import site_files
from wardround.imaging.drawing import spread
from wardround.imaging.frames import FrameReader
from wardround.imaging.images import Files, find_scans
from wardround.imaging.label_names import agree_on_names, lacking, plain_name
from wardround.imaging.patients import place_scans
from wardround.imaging.scans import Case, check_scans, contents_of, describe_scans, without_copies
from wardround.tasks.classify.labels.columns import UNKNOWN
from wardround.tasks.classify.labels.contradictions import contradiction_in
from wardround.tasks.classify.labels.listing import read_listing, report_of
from wardround.tasks.classify.options import ClassifyOptions, ClassifySite


@dataclass(frozen=True, slots=True)
class ReportedCase(Case):
    #: The text of the report, or "" if there is none.
    report: str


@dataclass(frozen=True)
class ClassifyData(SplitCases[ReportedCase]):
    #: The labels that this site has a column for.
    labels: list[str]
    #: A row for each case and a column for each label: 1, 0 or UNKNOWN.
    values: NDArray[np.int8]
    #: The labels that the study asks for, but that this site has no column for.
    lacking: list[str]
    notes: list[str]

    @cached_property
    def fingerprint(self) -> str:
        running = digest(self.labels)
        for case, values in zip(self.cases, self.values, strict=True):
            patient = as_fingerprinted(case.patient)
            running = digest(
                running, case.content, case.report, patient, case.split, values.tolist()
            )
        return running

    def indices(self, split: Split) -> list[int]:
        return [index for index, case in enumerate(self.cases) if case.split == split]

    def where(self, kept: Sequence[bool]) -> Self:
        return replace(super().where(kept), values=self.values[np.array(kept, bool)])

    def summary(self, min_patients: int) -> Json:
        return {"labels": self.labels}

    def values_of(self, labels: Sequence[str]) -> NDArray[np.int8]:
        """Return the values in the order of `labels`. A label that the site lacks is UNKNOWN."""
        columns = dict(zip(map(plain_name, self.labels), self.values.T, strict=True))
        unknown = np.full(len(self.cases), UNKNOWN, np.int8)
        return np.stack([columns.get(plain_name(label), unknown) for label in labels], 1)

    def fault(self) -> Fault | None:
        return contradiction_in(self.labels, self.values, [case.patient for case in self.cases])

    def survey(self) -> Survey:
        splits = [case.split for case in self.cases]
        reports = Counter("yes" if case.report else "no" for case in self.cases)
        return Survey(
            labels={
                label: Counter(compress(splits, column == 1))
                for label, column in zip(self.labels, self.values.T, strict=True)
            },
            lacking=self.lacking,
            untrained=list(
                compress(self.labels, (self.values[self.indices("train")] == UNKNOWN).all(0))
            ),
            facts=describe_scans(self.cases) | {"With a report": reports},
            contents=contents_of(self.cases),
            tiles=self._tiles(),
        )

    def _tiles(self) -> Iterator[Tile]:
        reader = FrameReader()
        for index in spread(range(len(self.cases))):
            case, present = self.cases[index], compress(self.labels, self.values[index] == 1)
            caption = f"{case.caption}\n{', '.join(present) or 'no positive label'}"
            yield Tile(case.picture(reader), caption)


def pool(sites: Sequence[ClassifyData]) -> ClassifyData:
    labels = agree_on_names(None, [site.labels for site in sites])
    kept = [case.split != "test" for site in sites for case in site.cases]
    values = np.concatenate([site.values_of(labels) for site in sites])[kept]
    return ClassifyData(pooled_cases(sites), labels, values, [], [])


def read_site(options: ClassifyOptions, site: ClassifySite, progress: Progress) -> ClassifyData:
    files, remarks = site_files(site.data), Remarks()
    images = find_scans(files, remarks)
    listing = None
    with remarks.problems.gathered():
        listing = read_listing(files, images, options, site, remarks)
    # Check the images even if the table cannot be read, so that all faults show at once.
    rows, listed = (listing.rows, Files(files.folder, listing.rows)) if listing else ({}, images)
    with Cache() as thumbnails:
        scans = check_scans(
            listed,
            thumbnails,
            remarks,
            progress,
            reader_version=options.reader_version,
            skip_damaged=site.skip_damaged,
        )
        patients, splits = place_scans(scans, thumbnails, site, rows, {}, remarks)
    if listing is None or not listing.labels:
        raise InputError(*remarks.problems)

    with_reports = site.reports and options.reads_reports
    cases = [
        ReportedCase(
            scan, frame, patient, split, report_of(rows[scan.name]) if with_reports else ""
        )
        for scan, patient, split in zip(scans, patients, splits, strict=True)
        for frame in range(scan.shape.frames)
    ]
    row_numbers = {name: number for number, name in enumerate(rows)}
    values = listing.values
    disputed: list[str] = []

    def merge_labels(copies: list[ReportedCase]) -> ReportedCase:
        kept = max(copies, key=lambda case: bool(case.report))
        if kept.frame == 0:  # a row labels all frames of its clip
            of_copies = values[[row_numbers[case.name] for case in copies]]
            conflicts = (of_copies == 1).any(0) & (of_copies == 0).any(0)
            values[row_numbers[kept.name]] = np.where(conflicts, UNKNOWN, of_copies.max(0))
            if conflicts.any():
                disputed.append(kept.name)
        return kept

    cases = without_copies(cases, remarks, merge_labels)
    remarks.count(disputed, "Copies that disagree on a label, which so counts as unknown")
    labels, matrix = listing.labels, values[[row_numbers[case.name] for case in cases]]
    if unknown := int((matrix == UNKNOWN).sum()):
        remarks.notes.append(
            f"{unknown} of {matrix.size} label cells are blank or uncertain, and are neither "
            "trained on nor scored. classify.blank and classify.uncertain can give them a meaning."
        )
    data = ClassifyData(cases, labels, matrix, lacking(options.labels or (), labels), remarks.notes)
    raise_problems(remarks.problems, usable=data)
    return data
