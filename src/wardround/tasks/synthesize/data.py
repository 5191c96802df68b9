"""One site's pairs of cone-beam CT and CT, checked and split."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import geometric_mean, median

import numpy as np
import SimpleITK as sitk

from wardround.core.cases import SplitCases, pooled_cases
from wardround.core.errors import InputError, Problems, raise_problems, some_of
from wardround.core.progress import Progress
from wardround.core.seeds import digest
from wardround.core.splits import GUESSED, assign_splits
from wardround.core.task import Json, Split, Survey, Tile
from wardround.imaging.cases_table import read_cases_table, rows_by_image
from wardround.imaging.drawing import spread
from wardround.imaging.images import list_files
from wardround.imaging.layout import split_in_path
from wardround.imaging.patients import stated_patient, stated_split
from wardround.imaging.tables import Row
from wardround.imaging.volumes.body import is_cut_off
from wardround.imaging.volumes.geometry import Voxels, upright, voxels_of
from wardround.tasks.synthesize.layout import EXPECTED, CaseFiles, centre_of, find_cases
from wardround.tasks.synthesize.options import SynthesizeSite
from wardround.tasks.synthesize.pictures import chequered
from wardround.tasks.synthesize.scans import (
    Reference,
    Scan,
    likeness_of,
    read_reference,
    read_scan,
)

_CASES_ON_SHEET = 12
# Another patient's CT reached at most half of the likeness that a site's true pairs had.
_POOR_LIKENESS, _POOR_SHARE_OF_USUAL = 0.2, 0.7
_NO_ID = "Without a patient_id in cases.csv, each of these counts as a patient"
_POOR = "The CT fits poorly, so may be misaligned or another patient's. See the contact sheet"


@dataclass(frozen=True)
class Case:
    """What is kept of a pair that has been read: no voxel."""

    files: CaseFiles
    #: Of the cone-beam scan, of the CT as stored, and of the mask with the CT as aligned.
    cbct_sha256: str
    ct_sha256: str
    aligned_sha256: str
    shape: tuple[int, ...]
    spacing: tuple[float, ...]
    rigid: sitk.Transform | None
    likeness: float
    remarks: tuple[str, ...]
    patient: str
    split: Split = "test"

    @property
    def key(self) -> str:
        return digest(self.cbct_sha256, self.aligned_sha256, self.spacing)

    def read(self, *, deformable: bool = False) -> tuple[Scan, Reference]:
        assert self.files.ct is not None
        scan = read_scan(self.files)
        return scan, read_reference(self.files.ct, scan, self.rigid, deformable=deformable)


@dataclass(frozen=True)
class SynthesizeData(SplitCases[Case]):
    deformable: bool

    @cached_property
    def fingerprint(self) -> str:
        return digest([(case.key, case.patient, case.split) for case in self.cases])

    @property
    def notes(self) -> list[str]:
        names: dict[str, list[str]] = {}
        for case in self.cases:
            for remark in case.remarks:
                names.setdefault(remark, []).append(case.files.name)
        if poor := self._fitting_poorly():
            names[_POOR] = [case.files.name for case in poor]
        if unnamed := [case.files.name for case in self.cases if case.patient.endswith(GUESSED)]:
            names[_NO_ID] = unnamed
        return [f"{remark}: {some_of(listed)}." for remark, listed in names.items()]

    def summary(self, min_patients: int) -> Json:
        if len(set(self.patients("train"))) < min_patients:
            return {}
        slices, rows, columns = zip(*(case.spacing for case in self.of("train")), strict=True)
        return {
            "cases": len(slices),
            "pixel_mm": round(geometric_mean(rows + columns), 1),
            "slice_mm": round(geometric_mean(slices), 1),
        }

    def survey(self) -> Survey:
        def written(numbers: Sequence[float]) -> str:
            return " x ".join(f"{round(number, 2):g}" for number in numbers[::-1])

        return Survey(
            facts={
                "Size in voxels": Counter(written(case.shape) for case in self.cases),
                "Spacing in mm": Counter(written(case.spacing) for case in self.cases),
            },
            contents=((case.cbct_sha256, case.files.name, case.split) for case in self.cases),
            tiles=self._tiles(),
        )

    def _fitting_poorly(self) -> list[Case]:
        usual = median([case.likeness for case in self.cases] or [0])
        enough = max(_POOR_LIKENESS, _POOR_SHARE_OF_USUAL * usual)
        return [case for case in self.cases if case.likeness < enough]

    def _tiles(self) -> Iterator[Tile]:
        poor = self._fitting_poorly()[:_CASES_ON_SHEET]
        others = [case for case in self.cases if case not in poor]
        for case in poor + spread(others, _CASES_ON_SHEET - len(poor)):
            for picture in chequered(*case.read()):
                caption = "Squares of cone-beam CT and CT in turn. The line is the mask"
                yield Tile(picture, f"{case.files.name} ({case.split})\n{caption}")


def pool(sites: Sequence[SynthesizeData]) -> SynthesizeData:
    cases = pooled_cases(sites)
    return SynthesizeData(cases, all(site.deformable for site in sites))


def read_site(site: SynthesizeSite, progress: Progress) -> SynthesizeData:
    found = find_cases(site.data)
    problems = found.problems
    problems += [f"{files.cbct} belongs to no case. {EXPECTED}" for files in found.loose]
    wanted = [f for f in found.cases if not site.centre or centre_of(f.name) == site.centre.upper()]
    if not wanted:
        centres = sorted({centre for f in found.cases if (centre := centre_of(f.name))})
        problems.append(
            f"{site.data} holds no case of centre {site.centre}. Its centres: "
            f"{', '.join(centres) or 'none, as no case has a name such as 2HNA001'}."
            if found.cases
            else f"{site.data} holds no case. {EXPECTED}"
        )
    rows: Mapping[str, Row] = {}
    with problems.gathered():
        rows = _rows_by_case(site, found.cases, wanted)
    cases, given = [], []
    with progress.bar("Reading volumes", len(wanted)) as advance:
        for files in wanted:
            with problems.gathered():
                row = rows.get(files.place)
                split = stated_split(row) if site.role == "train" else None
                cases.append(_read_case(files, row, site))
                given.append(split or split_in_path(files.place))
            advance(1)
    cases = _with_patients(cases, problems)
    if site.role == "train":
        names = [case.files.name for case in cases]
        patients = [case.patient.removesuffix(GUESSED) for case in cases]
        splits = assign_splits(names, patients, given, problems)
        cases = [replace(case, split=split) for case, split in zip(cases, splits, strict=True)]
    data = SynthesizeData(cases, site.deformable)
    raise_problems(problems, usable=data)
    return data


def _rows_by_case(
    site: SynthesizeSite, cases: Sequence[CaseFiles], wanted: Sequence[CaseFiles]
) -> Mapping[str, Row]:
    problems: list[str] = []
    if (table := read_cases_table(list_files(site.data), problems)) is None:
        return {}
    rows, faults = rows_by_image(table, [files.place for files in cases])
    problems += faults
    if unlisted := [files.name for files in wanted if files.place not in rows]:
        problems.append(f"{table.path} has no row for {some_of(unlisted)}. List every case.")
    raise_problems(problems)
    return rows


def _read_case(files: CaseFiles, row: Row | None, site: SynthesizeSite) -> Case:
    if files.ct is None:
        raise InputError(f"{files.cbct.parent} has no CT. Expected ct.mha, or a series in ct/.")
    scan = read_scan(files)
    reference = read_reference(files.ct, scan)
    likeness = likeness_of(scan, reference)
    remarks = {
        "The body's mask was computed": files.mask is None,
        "Raw grey values were lowered by 1000": scan.was_raw,
        "The CT was registered rigidly": reference.rigid is not None,
        "The field of view cuts off the body": is_cut_off(scan.hu, scan.spacing),
    }
    return Case(
        files,
        _sha256(scan.hu),
        _sha256(voxels_of(upright(reference.stored.image))),
        _sha256(np.where(reference.mask, reference.hu, np.float32("inf"))),
        scan.hu.shape,
        scan.spacing,
        reference.rigid,
        likeness,
        tuple(remark for remark, holds in remarks.items() if holds),
        stated_patient(files.name, row, site, scan.stored.tag("PatientID")),
    )


def _sha256(voxels: Voxels) -> str:
    return hashlib.sha256(np.ascontiguousarray(voxels).data).hexdigest()


def _with_patients(cases: Sequence[Case], problems: Problems) -> list[Case]:
    """Without an id, a case is a patient, but the fractions that share one planning CT are one."""
    by_cbct: dict[str, Case] = {}
    by_ct: dict[str, Case] = {}
    for case in sorted(cases, key=lambda case: not case.patient):
        first, twin = by_ct.setdefault(case.ct_sha256, case), by_cbct.get(case.cbct_sha256)
        by_cbct.setdefault(case.cbct_sha256, case)
        if twin:
            problems.append(f"{case.files.cbct} is a copy of {twin.files.cbct}. Remove one.")
        elif case.patient and case.patient != first.patient:
            problems.append(
                f"{case.files.name} and {first.files.name} have the same CT, but count as two "
                "patients. Give them one patient_id in cases.csv."
            )
    return [
        replace(case, patient=first.patient or first.files.name.casefold() + GUESSED)
        for case in cases
        for first in [by_ct[case.ct_sha256]]
    ]
