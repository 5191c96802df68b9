"""A case's structures on the dose grid, and the target among them."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from scipy import ndimage

from wardround.core.errors import InputError, some_of
from wardround.imaging.volumes.contours import mask_of
from wardround.imaging.volumes.files import read_labels
from wardround.imaging.volumes.geometry import Mask, is_crop_of, upright, voxels_of
from wardround.imaging.volumes.structures import read_structure_set
from wardround.tasks.synthesize.dose.grid import SPACING_MM, DoseGrid
from wardround.tasks.synthesize.layout import CaseFiles, PlanningFiles
from wardround.tasks.synthesize.scans import ConeBeamScan, Reference
from wardround.tasks.synthesize.structure_sets import StructureFile, StructureSets

_TARGET_KINDS = ("PTV", "CTV", "GTV")
# Planners draw such structures to steer the optimiser, and often give them a target's type.
_PLANNING_AID = re.compile(r"^z|^_|(?<![a-z])(ring|shell|avoid)", re.IGNORECASE)
_MIDDLE_RADIUS_MM = 30
_MAX_LABELS = 200


@dataclass(frozen=True)
class Outlines:
    #: The part of each structure that lies in the scanned body. None is empty.
    structures: dict[str, Mask]
    #: The names of those that make up the target. There may be none.
    targets: list[str]


def read_outlines(
    case: CaseFiles,
    files: PlanningFiles,
    grid: DoseGrid,
    body: Mask,
    scan: ConeBeamScan,
    ct: Reference,
    notes: list[str],
) -> Outlines:
    """Read the structure set and the label maps. `notes` gets what could not be used, and why."""
    masks: dict[str, Mask] = {}
    kinds: dict[str, str] = {}
    try:
        masks, kinds = _from_structure_sets(case, grid, scan, ct)
    except InputError as error:
        notes.append(f"The structure set is not used. {error}")
    for word, path, kind in (("Target", files.targets, "PTV"), ("Organ", files.organs, "")):
        try:
            labelled = _from_label_map(path, word, grid, scan, ct) if path else {}
        except InputError as error:
            notes.append(f"A label map is not used. {error}")
        else:
            masks, kinds = masks | labelled, kinds | dict.fromkeys(labelled, kind)
    inside = {name: part for name, mask in masks.items() if (part := mask & body).any()}
    if outside := [name for name in masks if name not in inside]:
        notes.append(f"Outside the scanned body, or smaller than a voxel: {some_of(outside)}.")
    candidates = [name for name in inside if not _PLANNING_AID.search(name)]
    of_each_kind = ([n for n in candidates if kinds[n] == kind] for kind in _TARGET_KINDS)
    return Outlines(inside, next(filter(None, of_each_kind), []))


def middle_of(tissue: Mask) -> Mask:
    """Return a ball of tissue, centred on the tissue that is nearest its centre of mass."""
    voxels = np.argwhere(tissue)
    elsewhere = np.ones_like(tissue)
    elsewhere[*voxels[np.square(voxels - voxels.mean(0)).sum(1).argmin()]] = False
    ball: Mask = ndimage.distance_transform_edt(elsewhere, SPACING_MM) <= _MIDDLE_RADIUS_MM
    return ball & tissue


def _from_structure_sets(
    case: CaseFiles, grid: DoseGrid, scan: ConeBeamScan, ct: Reference
) -> tuple[dict[str, Mask], dict[str, str]]:
    """Return each structure's mask, and its kind."""
    files = StructureSets(case.cbct.parent).claim(case, scan, ct)
    # A linac exports a structure set with each cone-beam scan. The planning CT's comes first.
    files = [file for file in files if not _is_on_scan(file, scan, ct)] or files
    if not files:
        return {}, {}
    if len(files) > 1:
        raise InputError(f"There are several: {some_of([f.path.name for f in files])}. Keep one.")
    (file,) = files
    found, on_scan = read_structure_set(file.path), _is_on_scan(file, scan, ct)
    # A CT that is no DICOM series cannot say whether the structures are its own.
    fits = on_scan or file.fits_on(ct.stored) or not ct.stored.headers
    if not fits or file.is_of_another_patient(scan.stored):
        raise InputError(f"{file.path} was drawn on neither of the case's scans.")
    transform = grid.to_scan if on_scan else None
    drawn = [structure for structure in found.structures if structure.outlines]
    masks = {s.name: mask_of(s.outlines, found.slice_mm, grid.image, transform) for s in drawn}
    return masks, {s.name: s.kind if s.kind in _TARGET_KINDS else s.name[:3].upper() for s in drawn}


def _is_on_scan(file: StructureFile, scan: ConeBeamScan, ct: Reference) -> bool:
    in_its_frame = file.shares_frame_with(scan.stored) and not file.fits_on(ct.stored)
    return file.names_series_of(scan.stored) or in_its_frame


def _from_label_map(
    path: Path, word: str, grid: DoseGrid, scan: ConeBeamScan, ct: Reference
) -> dict[str, Mask]:
    masks: dict[str, Mask] = {}
    for number, image in enumerate(map(upright, read_labels(path)), 1):
        on_scan = is_crop_of(image, scan.image) and not is_crop_of(image, upright(ct.stored.image))
        voxels = voxels_of(image)
        labels = np.unique(voxels[voxels != 0])
        if len(masks) + len(labels) > _MAX_LABELS or (labels < 0).any():
            raise InputError(f"{path} must hold 0, and at most {_MAX_LABELS} labels above it.")
        layer = f" of layer {number}" * (number > 1)
        for label in labels:
            masks[f"{word} {label:g}{layer}"] = grid.covered(
                voxels == label, image, on_scan=on_scan
            )
    return masks
