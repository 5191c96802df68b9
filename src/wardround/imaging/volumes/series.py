"""Read a folder of CT slices as one volume, or say why they are not one."""

import struct
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk
from numpy.typing import NDArray
from pydicom import Dataset, uid
from pydicom.errors import BytesLengthException
from pydicom.pixels.processing import apply_modality_lut
from pydicom.pixels.utils import pixel_array

from wardround.core.errors import InputError, some_of
from wardround.core.files import require_not_pipe
from wardround.imaging.dicom.compression import DECODERS
from wardround.imaging.images import is_dicom, list_files
from wardround.imaging.volumes.geometry import check_grid
from wardround.imaging.volumes.hounsfield import NO_DATA

_ENHANCED_CT = {uid.EnhancedCTImageStorage, uid.LegacyConvertedEnhancedCTImageStorage}
_GEOMETRY = {
    "Rows": 1,
    "Columns": 1,
    "PixelSpacing": 2,
    "ImageOrientationPatient": 6,
    "ImagePositionPatient": 3,
}
# How far a slice may lie from an even grid, as a fraction of a voxel. This allows for rounding.
_TOLERANCE = 0.25
_READ_ERRORS = (
    AttributeError,
    BytesLengthException,
    EOFError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
    struct.error,
)


def is_ct_slice(path: Path) -> bool:
    """False for a structure set, plan, dose or scout. True if damaged, so that reading says so."""
    try:
        return is_dicom(path) and _ct_header(path) is not None
    except InputError, OSError:
        return True


def read_series(folder: Path) -> tuple[sitk.Image, list[Dataset]]:
    """Return the rescaled volume, with slices sorted along their normal, and their headers."""
    found = (_ct_header(path) for path in list_files(folder).values() if is_dicom(path))
    headers = [header for header in found if header is not None]
    if not headers:
        raise InputError(f"{folder} holds no CT slice in DICOM.")
    _require_one_series(folder, headers)
    first = headers[0]
    along_row, down_column = np.array(first.ImageOrientationPatient, float).reshape(2, 3)
    axes = np.array([along_row, down_column, np.cross(along_row, down_column)])
    if not np.allclose(axes @ axes.T, np.eye(3), atol=5e-3):
        raise InputError(f"{first.filename}: ImageOrientationPatient is not two unit vectors.")
    headers.sort(key=lambda header: np.array(header.ImagePositionPatient, float) @ axes[2])
    positions = np.array([header.ImagePositionPatient for header in headers], float)
    # PixelSpacing gives the distance between rows first.
    pixel = [float(step) for step in first.PixelSpacing][::-1]
    spacing = [*pixel, _slice_distance(folder, headers, (positions - positions[0]) @ axes.T, pixel)]
    check_grid(folder, (first.Columns, first.Rows, len(headers)), spacing)

    voxels = np.empty((len(headers), first.Rows, first.Columns), np.float32)
    for index, header in enumerate(headers):
        _decode(header, voxels[index])
    image = sitk.GetImageFromArray(voxels)
    image.SetOrigin(positions[0].tolist())
    image.SetSpacing(spacing)
    image.SetDirection(axes.T.ravel().tolist())
    return image, headers


def _ct_header(path: Path) -> Dataset | None:
    require_not_pipe(path)
    damaged = InputError(f"{path} is cut short, damaged, or not DICOM. Export it again.")
    try:
        # pydicom's warnings quote values, which may be a patient's.
        with warnings.catch_warnings(action="ignore"):
            header = pydicom.dcmread(path, stop_before_pixels=True, force=True)
            kind = header.get("SOPClassUID") or header.file_meta.get("MediaStorageSOPClassUID")
            if kind in _ENHANCED_CT or (
                kind == uid.CTImageStorage and int(header.get("NumberOfFrames") or 1) > 1
            ):
                raise InputError(f"{path} is multi-frame CT. Export one file for each slice.")
            if kind is None or not kind.is_valid:
                raise damaged
            if kind != uid.CTImageStorage or "LOCALIZER" in (header.get("ImageType") or ()):
                return None
            for keyword in ("SeriesInstanceUID", "FrameOfReferenceUID", "PatientID"):
                header.get(keyword)  # parse it now, while warnings are off
            for keyword, count in _GEOMETRY.items():
                numbers = np.array(header.get(keyword), float)
                if numbers.size != count or not np.isfinite(numbers).all():
                    raise InputError(f"{path} is cut short, or lacks {keyword}. Export it again.")
    except _READ_ERRORS as error:
        raise damaged from error
    return header


def _require_one_series(folder: Path, headers: Sequence[Dataset]) -> None:
    sizes = Counter(header.get("SeriesInstanceUID") for header in headers)
    if len(sizes) > 1:
        examples = {header.get("SeriesInstanceUID"): _name(header) for header in headers}
        listed = [f"{size} slices such as {examples[series]}" for series, size in sizes.items()]
        raise InputError(
            f"{folder} holds {len(sizes)} series: {some_of(listed)}. Give each its own folder."
        )
    for header in headers:
        for keyword in ("Rows", "Columns", "PixelSpacing", "ImageOrientationPatient"):
            value, first = (np.array(source.get(keyword), float) for source in (header, headers[0]))
            if np.abs(value - first).max() > 1e-3:
                raise InputError(
                    f"{folder}: {_name(header)} and {_name(headers[0])} differ in {keyword}, so "
                    "are not slices of one volume. Export the series again."
                )


def _slice_distance(
    folder: Path, headers: Sequence[Dataset], offsets: NDArray[np.float64], pixel: Sequence[float]
) -> float:
    """Check that slices are evenly stacked, and return their distance.

    `offsets` are measured from the first slice, in millimetres along the volume's own axes.
    """
    if len(headers) == 1:
        raise InputError(f"{folder} holds a single slice. Expected the whole series.")
    gaps = np.diff(offsets[:, 2])

    def pair(index: int) -> str:
        return f"{_name(headers[index])} and {_name(headers[index + 1])}"

    if gaps.min() < 0.01:
        raise InputError(f"{folder}: {pair(int(gaps.argmin()))} are the same slice. Remove one.")
    usual, step = np.quantile(gaps, 0.5, method="lower"), float(gaps.mean())
    drift = np.abs(offsets[:, 2] - step * np.arange(len(headers))).max()
    if max(np.abs(gaps - usual).max(), drift) > _TOLERANCE * step:
        worst = int(np.abs(gaps - usual).argmax())
        raise InputError(
            f"{folder}: {pair(worst)} are {gaps[worst]:.2f} mm apart, and the others "
            f"{usual:.2f} mm. A slice is missing, or the spacing varies. Export the whole series."
        )
    # Allow a tiny tilt: some scanners report the couch's angle but do not shift the slices by it.
    sideways = np.hypot(*offsets[:, :2].T).max()
    degrees = np.degrees(np.arctan2(sideways, offsets[-1, 2]))
    if sideways > _TOLERANCE * min(pixel) and degrees > 0.25:
        raise InputError(
            f"{folder} has a gantry tilt of {degrees:.1f} degrees: its slices are not stacked "
            "along their normal. Export it without the tilt."
        )
    return step


def _decode(header: Dataset, into: NDArray[np.float32]) -> None:
    try:
        with warnings.catch_warnings(action="ignore"):
            dataset = pydicom.dcmread(str(header.filename), force=True)
            dataset.file_meta.setdefault("TransferSyntaxUID", uid.ImplicitVRLittleEndian)
            decoder = DECODERS.get(dataset.file_meta.TransferSyntaxUID, "")
            stored = pixel_array(dataset, decoding_plugin=decoder)
            into[:] = apply_modality_lut(stored, dataset)
            if (padding := dataset.get("PixelPaddingValue")) is not None:
                ends = np.array([padding, dataset.get("PixelPaddingRangeLimit", padding)])
                # Writers disagree on whether these are signed, so take them as the pixels are.
                low, high = np.sort(ends.astype(stored.dtype))
                into[(stored >= low) & (stored <= high) & (into > -900)] = NO_DATA
    except _READ_ERRORS as error:
        raise InputError(
            f"{header.filename} is cut short, damaged, or compressed in a way that cannot be "
            "decoded. Export it again, uncompressed."
        ) from error


def _name(header: Dataset) -> str:
    return Path(str(header.filename)).name
