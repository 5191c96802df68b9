"""Read one case for the networks: upright, in HU, with its mask, and its CT on the same grid."""

from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from wardround.core.errors import InputError
from wardround.imaging.volumes import registration
from wardround.imaging.volumes.body import body_mask, is_cut_off
from wardround.imaging.volumes.files import read_labels, read_volume
from wardround.imaging.volumes.geometry import (
    Mask,
    Volume,
    Voxels,
    is_crop_of,
    like,
    same_grid,
    spacing_zyx,
    upright,
    voxels_of,
)
from wardround.imaging.volumes.hounsfield import stretch_of, to_hounsfield, without_data
from wardround.imaging.volumes.series import is_cone_beam
from wardround.tasks.synthesize.layout import CaseFiles

# For scale, a real abdomen scores 0.34 when aligned, and 0.14 when off by half a vertebra.
_MIN_LIKENESS = 0.05
#: Nothing is taken from a planning CT that fits less well.
GOOD_LIKENESS = 0.2
_CLEAR_GAIN = 0.03
_MIN_COVERED_SHARE = 0.25
_MAX_UNMASKED_SHARE = 0.05
_AIR_BELOW = -800


@dataclass(frozen=True)
class ConeBeamScan:
    stored: Volume
    #: The scan in HU, turned upright like `hu` and `mask`.
    image: sitk.Image
    hu: Voxels
    mask: Mask
    was_raw: bool
    was_stretched: bool = False

    @property
    def spacing(self) -> tuple[float, ...]:
        return spacing_zyx(self.image)


@dataclass(frozen=True)
class Reference:
    """The planning CT, on the cone-beam scan's grid."""

    hu: Voxels
    #: The part of the scan's mask where the CT has data.
    mask: Mask
    #: None if the two scans already shared a frame of reference.
    rigid: sitk.Transform | None
    stored: Volume


def read_scan(files: CaseFiles) -> ConeBeamScan:
    stored = read_volume(files.cbct, files.slices, is_cone_beam)
    oriented = upright(stored.image)
    voxels = voxels_of(oriented)
    if (stretch := stretch_of(voxels)) > 1:
        voxels = voxels * stretch
    hu, was_raw = to_hounsfield(voxels, files.cbct, may_be_raw=True)
    image = like(hu, oriented)
    mask = _read_mask(files.mask, image, hu) if files.mask else body_mask(hu, spacing_zyx(image))
    if not mask.any():
        raise InputError(f"{files.mask or files.cbct} shows no body.")
    return ConeBeamScan(stored, image, hu, mask, was_raw, stretch > 1)


def _read_mask(path: Path, scan: sitk.Image, hu: Voxels) -> Mask:
    layers = [upright(layer) for layer in read_labels(path)]
    if any(sitk.GetArrayViewFromImage(layer).min() < 0 for layer in layers):
        raise InputError(f"{path} has negative values. Expected 0 outside the body, and 1 in it.")
    image = reduce(sitk.Maximum, layers)
    # 3D Slicer may crop a segmentation to its segments.
    on_its_grid = is_crop_of(image, scan)
    if not same_grid(image, scan):
        image = sitk.Resample(image, scan, interpolator=sitk.sitkNearestNeighbor)
    mask = voxels_of(image) > 0
    tissue = hu > -500
    # A mask on the scan's grid may omit tissue on purpose. On another grid it is likely misplaced.
    if (mask & tissue).sum() <= (0.2 if on_its_grid else 0.8) * tissue.sum():
        raise InputError(
            f"{path} does not cover the body in the cone-beam scan. Save the body's mask on that "
            "scan's grid, or remove it to have one computed."
        )
    return mask


def read_reference(
    path: Path, scan: ConeBeamScan, rigid: sitk.Transform | None = None, *, deformable: bool = False
) -> Reference:
    """Read the CT and align it to the scan. Pass an earlier result's `rigid` to save the search."""
    stored = read_volume(path, wanted=lambda series: not is_cone_beam(series))
    patients = {volume.tag("PatientID").casefold() for volume in (stored, scan.stored)} - {""}
    if len(patients) > 1:
        raise InputError(f"{path} and {scan.stored.path} differ in PatientID. Check the pairing.")
    oriented, ct = upright(stored.image), ct_in_hu(stored)
    frames = {volume.tag("FrameOfReferenceUID") for volume in (stored, scan.stored)}
    on_its_grid = same_grid(ct, scan.image)
    # Only DICOM names its frame of reference. For other files, a common grid is the only evidence.
    shares_frame = on_its_grid if "" in frames else len(frames) == 1
    if rigid is None and not shares_frame:
        rigid = registration.rigid_transform(scan.image, scan.mask, ct)
        if rigid is None:
            raise _mismatch_error(path, scan)
    transform = rigid
    if deformable:
        start = rigid or registration.rigid_transform(scan.image, scan.mask, ct) or sitk.Transform()
        transform = registration.deformable_transform(scan.image, scan.mask, ct, start)
    hu, no_data, mask = voxels_of(ct), without_data(voxels_of(oriented)), scan.mask
    if transform is not None or not on_its_grid:
        moved, covered = registration.resample(ct, scan.image, transform)
        gaps = like(no_data.astype(np.float32), ct)
        no_data = registration.resample(gaps, scan.image, transform)[0] > 0.01
        hu, mask = np.round(moved), mask & covered
    # Missing CT data reads as air, which is right wherever the scan shows air too.
    return Reference(hu, mask & ~(no_data & (scan.hu > _AIR_BELOW)), rigid, stored)


def read_planning_ct(path: Path, scan: ConeBeamScan) -> Reference:
    """As `read_reference`, but do not trust a common grid if the CT is to complete the scan."""
    reference = read_reference(path, scan)
    names_frames = all(v.tag("FrameOfReferenceUID") for v in (reference.stored, scan.stored))
    if reference.rigid or names_frames or not is_cut_off(scan.hu, scan.spacing):
        return reference
    rigid = registration.rigid_transform(scan.image, scan.mask, ct_in_hu(reference.stored))
    both = (reference, read_reference(path, scan, rigid))
    before, after = (registration.likeness(scan.image, one.mask, one.hu) for one in both)
    return both[after > before + _CLEAR_GAIN]


def ct_in_hu(stored: Volume) -> sitk.Image:
    """Return a planning CT upright and in HU, on its own grid."""
    oriented = upright(stored.image)
    return like(to_hounsfield(voxels_of(oriented), stored.path, may_be_raw=False)[0], oriented)


def with_whole_body(scan: ConeBeamScan) -> ConeBeamScan:
    """Add a computed body mask if the user's omits much tissue, which would turn into air."""
    tissue = scan.hu > -500
    if (tissue & ~scan.mask).sum() > _MAX_UNMASKED_SHARE * tissue.sum():
        body = body_mask(scan.hu, scan.spacing)
        if (tissue & body & ~scan.mask).sum() > _MAX_UNMASKED_SHARE * (tissue & body).sum():
            return replace(scan, mask=scan.mask | body)
    return scan


def likeness_of(scan: ConeBeamScan, reference: Reference) -> float:
    """Return how well the CT fits the scan. Raise if it is misplaced or shows other anatomy."""
    likeness = registration.likeness(scan.image, reference.mask, reference.hu)
    if likeness < _MIN_LIKENESS or reference.mask.sum() < _MIN_COVERED_SHARE * scan.mask.sum():
        raise _mismatch_error(reference.stored.path, scan)
    return likeness


def _mismatch_error(path: Path, scan: ConeBeamScan) -> InputError:
    return InputError(
        f"{path} and {scan.stored.path} do not show the same anatomy in the same place. Check that "
        "they are of one patient. If they are, register them in your planning system."
    )
