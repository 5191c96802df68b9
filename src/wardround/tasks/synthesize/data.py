"""Read one site's pairs of cone-beam CT and CT, check them, and assign their splits."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from statistics import geometric_mean, median

import numpy as np
import SimpleITK as sitk

from wardround.core.cases import SplitCases, pooled_cases
from wardround.core.cases.copies import place_copies, use_once
from wardround.core.cases.patient_ids import (
    Patient,
    as_fingerprinted,
    first_of_group,
    is_guessed,
    real_id,
)
from wardround.core.cases.splits import assign_splits
from wardround.core.errors import InputError, Remarks, raise_problems, require_extra, some_of
from wardround.core.faults import Fault
from wardround.core.progress import Progress
from wardround.core.seeds import digest
from wardround.core.task import Json, Split, Survey, Tile
from wardround.imaging.dicom.reading import patient_clues
from wardround.imaging.drawing import spread
from wardround.imaging.images import list_files
from wardround.imaging.patients import stated_patient, stated_split
from wardround.imaging.split_folders import split_in_path
from wardround.imaging.tables import Row
from wardround.imaging.tables.cases_table import row_of_each
from wardround.imaging.volumes.body import is_cut_off
from wardround.imaging.volumes.geometry import Voxels, upright, voxels_of
from wardround.imaging.volumes.hounsfield import AIR, tissue_level
from wardround.tasks.synthesize.dose.density import Curve, Radiation, site_curves
from wardround.tasks.synthesize.flaws import flaws_of, notes_on_ct
from wardround.tasks.synthesize.layout import EXPECTED, CaseFiles, centre_of, find_cases
from wardround.tasks.synthesize.options import SynthesizeSite
from wardround.tasks.synthesize.pictures import chequered
from wardround.tasks.synthesize.scans import (
    ConeBeamScan,
    Reference,
    likeness_of,
    read_reference,
    read_scan,
)
from wardround.tasks.synthesize.swaps import SWAPPED_ABOVE, TRUE_BELOW, unevenness_of

_CASES_ON_SHEET = 12
# A body's median lies between these, even if it is mostly fat or is full of contrast agent.
_FAT_HU, _ENHANCED_HU = -150, 130
# In trials, another patient's CT reached at most half the likeness of a site's true pairs.
_POOR_LIKENESS, _POOR_SHARE_OF_USUAL = 0.2, 0.7
_NO_ID = "Without a patient_id in cases.csv, each of these counts as a patient"
_POOR = "The CT fits poorly, so may be misaligned or another patient's. See the contact sheet"


@dataclass(frozen=True)
class PairedCase:
    """What is remembered of a checked pair. Its voxels are read again when they are needed."""

    files: CaseFiles
    #: The hashes of the cone-beam scan, of the CT as stored, and of the aligned and masked CT.
    sha256: str
    ct_sha256: str
    aligned_sha256: str
    shape: tuple[int, ...]
    spacing: tuple[float, ...]
    rigid: sitk.Transform | None
    likeness: float
    unevenness: float
    ct_tissue_hu: float
    remarks: tuple[str, ...]
    patient: str
    #: Other identifiers from the DICOM header, if it has no Patient ID.
    patient_clues: tuple[str, ...] = ()
    split: Split = "test"

    @property
    def name(self) -> str:
        return self.files.name

    @property
    def key(self) -> str:
        return digest(self.sha256, self.aligned_sha256, self.spacing)

    def read(self, *, deformable: bool = False) -> tuple[ConeBeamScan, Reference]:
        assert self.files.ct is not None
        scan = read_scan(self.files)
        return scan, read_reference(self.files.ct, scan, self.rigid, deformable=deformable)


@dataclass(frozen=True)
class SynthesizeData(SplitCases[PairedCase]):
    deformable: bool
    notes_on_copies: Sequence[str] = ()
    #: The site's own density curves, which may be none. None if the site asks for no dose.
    dose_curves: Mapping[Radiation, Curve] | None = None

    @cached_property
    def fingerprint(self) -> str:
        return digest([(c.key, as_fingerprinted(c.patient), c.split) for c in self.cases])

    @property
    def notes(self) -> list[str]:
        names: dict[str, list[str]] = {}
        for case in self.cases:
            for remark in case.remarks:
                names.setdefault(remark, []).append(case.name)
        if poor := self._fitting_poorly():
            names[_POOR] = [case.name for case in poor]
        if unnamed := [case.name for case in self.cases if is_guessed(case.patient)]:
            names[_NO_ID] = unnamed
        notes = [f"{remark}: {some_of(listed)}." for remark, listed in names.items()]
        return [*notes, *self.notes_on_copies]

    def summary(self, min_patients: int) -> Json:
        if len(set(self.patients("train"))) < min_patients:
            return {}
        slices, rows, columns = zip(*(case.spacing for case in self.of("train")), strict=True)
        return {
            "cases": len(slices),
            "pixel_mm": round(geometric_mean(rows + columns), 1),
            "slice_mm": round(geometric_mean(slices), 1),
        }

    def fault(self) -> Fault | None:
        swapped = [case.name for case in self.cases if case.unevenness > SWAPPED_ABOVE]
        if 2 * len(swapped) > len(self.cases):
            return Fault(
                "its cone-beam scans and CTs look swapped",
                f"Soft tissue is less even in the CT than in the cone-beam scan, in "
                f"{some_of(swapped)}. See whether the two files have changed places.",
            )
        if 2 * len(same := [c.name for c in self.cases if c.sha256 == c.ct_sha256]) > len(
            self.cases
        ):
            return Fault(
                "its CTs are copies of its cone-beam scans",
                f"The CT is the cone-beam scan again in {some_of(same)}. Export both anew.",
            )
        level = median([case.ct_tissue_hu for case in self.cases] or [0])
        if not _FAT_HU < level < _ENHANCED_HU:
            return Fault(
                "its CTs are not in true HU",
                f"Soft tissue reads {level:.0f} HU in most CTs, and should be near 40. See how "
                "they were rescaled.",
            )
        # Among pairs that are clearly right, even a single swapped one stands out.
        if swapped and median(case.unevenness for case in self.cases) < TRUE_BELOW:
            advice = (
                f"The cone-beam scan and the CT look swapped in {some_of(swapped)}, as soft tissue "
                "is less even in the CT. Change their places, or leave the case out."
            )
            return Fault("some of its scans look swapped", advice, is_isolated=True)
        return None

    def survey(self) -> Survey:
        def as_xyz(numbers: Sequence[float]) -> str:
            return " x ".join(f"{round(number, 2):g}" for number in numbers[::-1])

        return Survey(
            facts={
                "Size in voxels": Counter(as_xyz(case.shape) for case in self.cases),
                "Spacing in mm": Counter(as_xyz(case.spacing) for case in self.cases),
            },
            contents=((case.sha256, case.name, case.split) for case in self.cases),
            tiles=self._tiles(),
        )

    def _fitting_poorly(self) -> list[PairedCase]:
        usual = median([case.likeness for case in self.cases] or [0])
        threshold = max(_POOR_LIKENESS, _POOR_SHARE_OF_USUAL * usual)
        return [case for case in self.cases if case.likeness < threshold]

    def _tiles(self) -> Iterator[Tile]:
        poor = self._fitting_poorly()[:_CASES_ON_SHEET]
        others = [case for case in self.cases if case not in poor]
        for case in poor + spread(others, _CASES_ON_SHEET - len(poor)):
            for picture in chequered(*case.read()):
                caption = "Squares of cone-beam CT and CT in turn. The line is the mask"
                yield Tile(picture, f"{case.name} ({case.split})\n{caption}")


def pool(sites: Sequence[SynthesizeData]) -> SynthesizeData:
    return SynthesizeData(pooled_cases(sites), all(site.deformable for site in sites))


def read_site(site: SynthesizeSite, progress: Progress) -> SynthesizeData:
    if site.dose:
        require_extra("dose", "pyRadPlan")
    curves = site_curves(site.data) if site.dose else None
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
        places, needed = ([files.place for files in group] for group in (found.cases, wanted))
        rows = row_of_each(list_files(site.data), places, needed, problems)
    cases: list[PairedCase] = []
    stated: list[Split | None] = []
    with progress.bar("Reading volumes", len(wanted)) as advance:
        for files in wanted:
            with problems.gathered():
                row = rows.get(files.place)
                split = stated_split(row) if site.role == "train" else "test"
                cases.append(_read_case(files, row, site))
                stated.append(split or split_in_path(files.place))
            advance(1)
    remarks = Remarks(problems)
    placed = _with_splits(cases, stated, remarks)
    data = SynthesizeData(placed, site.deformable, remarks.notes, curves)
    raise_problems(problems, usable=data)
    return data


def _read_case(files: CaseFiles, row: Row | None, site: SynthesizeSite) -> PairedCase:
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
    } | dict.fromkeys([*flaws_of(scan), *notes_on_ct(reference), *files.notes], True)
    in_header = real_id(scan.stored.tag("PatientID"))
    return PairedCase(
        files,
        _sha256(scan.hu),
        _sha256(voxels_of(upright(reference.stored.image))),
        _sha256(np.where(reference.mask, reference.hu, np.float32("inf"))),
        scan.hu.shape,
        scan.spacing,
        reference.rigid,
        likeness,
        unevenness_of(scan, reference),
        tissue_level(np.where(reference.mask, reference.hu, AIR)),
        tuple(remark for remark, holds in remarks.items() if holds),
        stated_patient(files.name, row, site, in_header),
        patient_clues(scan.stored.headers[0]) if scan.stored.headers and not in_header else (),
    )


def _sha256(voxels: Voxels) -> str:
    return hashlib.sha256(np.ascontiguousarray(voxels).data).hexdigest()


def _with_splits(
    cases: Sequence[PairedCase], stated: Sequence[Split | None], remarks: Remarks
) -> list[PairedCase]:
    """Assign patients and splits, and keep one case of those with the same cone-beam scan."""
    names, hashes = [case.name for case in cases], [case.sha256 for case in cases]
    patients, stated = place_copies(names, hashes, _patients(cases, remarks), stated, remarks)
    splits = assign_splits(names, patients, stated, remarks.problems)
    return use_once(
        [replace(c, patient=p, split=s) for c, p, s in zip(cases, patients, splits, strict=True)],
        lambda case: case.sha256,
        lambda case: case.name,
        remarks,
        # Copies may come with different CTs, so keep the one whose CT fits best.
        lambda copies: max(copies, key=lambda case: case.likeness),
    )


def _patients(cases: Sequence[PairedCase], remarks: Remarks) -> list[str]:
    """Return each case's patient. Cases that share an id or a planning CT are one patient."""
    with_ids_first = sorted(cases, key=lambda case: not case.patient)
    keys = [
        [case.ct_sha256, *([f"id {case.patient}"] if case.patient else case.patient_clues)]
        for case in with_ids_first
    ]
    firsts = {
        case.files.place: with_ids_first[first]
        for case, first in zip(with_ids_first, first_of_group(keys), strict=True)
    }
    pairs = [(case, firsts[case.files.place]) for case in cases]
    merged = [f"{c.name} and {f.name}" for c, f in pairs if c.patient not in ("", f.patient)]
    remarks.count(merged, "Cases with the same CT under different ids, which count as one patient")
    return [first.patient or Patient(first.name.casefold(), "file") for _, first in pairs]
