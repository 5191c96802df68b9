"""Find the CT series in a folder, and read one of them as a volume."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.pixels.processing import apply_modality_lut

from wardround.core.errors import InputError, some_of
from wardround.imaging.dicom.padding import padding_in
from wardround.imaging.dicom.pixel_data import DicomImage
from wardround.imaging.images import is_dicom, list_files
from wardround.imaging.volumes.cone_beam import is_named_cone_beam
from wardround.imaging.volumes.geometry import Volume, Voxels
from wardround.imaging.volumes.hounsfield import NO_DATA
from wardround.imaging.volumes.regridding import image_on_grid
from wardround.imaging.volumes.slice_headers import (
    axes_of,
    file_of,
    frame_of,
    headers_of,
    name_of,
    reading_dicom,
)
from wardround.imaging.volumes.stacking import stack_of
from wardround.imaging.volumes.synthetic_series import MANUFACTURER

#: The headers of one series' slices.
Series = list[Dataset]


def slices_in(path: Path) -> int:
    """Count a file's CT slices. One that cannot be read has 1, so that reading says why."""
    try:
        return len(headers_of(path)) if is_dicom(path) else 0
    except InputError, OSError:
        return 1


def find_series(source: Path, files: Iterable[Path] = ()) -> list[Series]:
    """Return each series in a folder or an enhanced file, or only among the given files.

    Localisers and our own synthetic series are passed over, unless there is nothing else.
    """
    paths = files or (list_files(source).values() if source.is_dir() else [source])
    by_uid: dict[str, Series] = defaultdict(list)
    for path in filter(is_dicom, paths):
        for header in headers_of(path):
            by_uid[str(header.get("SeriesInstanceUID") or "")].append(header)
    found = list(by_uid.values())
    found = list(filter(None, map(_without_lone_views, found))) or found
    return [series for series in found if series[0].get("Manufacturer") != MANUFACTURER] or found


def is_cone_beam(series: Series) -> bool:
    """Whether the header says that it is a cone-beam scan. Many do not."""
    with reading_dicom(file_of(series[0])):
        return is_named_cone_beam(series[0])


def read_series(
    source: Path, files: Sequence[Path] = (), wanted: Callable[[Series], bool] | None = None
) -> Volume:
    """Read the only series in `source`, or among `files`. Of several, read the `wanted` one."""
    found, notes = find_series(source, files), []
    if not found:
        raise InputError(f"{source} holds no CT slice in DICOM.")
    if len(found) > 1:
        chosen = list(filter(wanted, found)) if wanted else []
        if len(chosen) != 1:
            listed = [f"{len(series)} slices such as {name_of(series[0])}" for series in found]
            raise InputError(
                f"{source} holds {len(found)} series: {some_of(listed)}. Give each its own folder."
            )
        notes.append("Of several series, one was chosen by which of them are named as cone-beam")
        found = chosen
    with reading_dicom(source):
        stack, headers = stack_of(source, found[0])
    stack.check(source)
    voxels = np.empty(stack.size[::-1], np.float32)
    slices_by_file: dict[Path, dict[int, tuple[Dataset, Voxels]]] = defaultdict(dict)
    for header, plane in zip(headers, voxels, strict=True):
        slices_by_file[file_of(header)][frame_of(header) or 1] = header, plane
    for path, slices in slices_by_file.items():
        _decode(path, slices)
    image = image_on_grid(voxels, stack)
    return Volume(source, image, headers, (*notes, *stack.notes), resampled=bool(stack.notes))


def _without_lone_views(series: Series) -> Series:
    """Leave out each image that no other is parallel to: it is a localiser, named so or not."""
    views = [np.abs(axes_of(header)[2]).argmax() for header in series]
    counts = Counter(views)
    return [header for header, view in zip(series, views, strict=True) if counts[view] > 1]


def _decode(path: Path, slices: dict[int, tuple[Dataset, Voxels]]) -> None:
    """Fill the planes of a file's slices, which are given by frame number."""
    with reading_dicom(path):
        for number, stored in enumerate(DicomImage(path).stored_frames(), 1):
            if number in slices:
                header, plane = slices[number]
                plane[:] = _rescaled(stored, header)
                if (padding := padding_in(stored, header)) is not None:
                    plane[padding & (plane > -900)] = NO_DATA


def _rescaled(stored: NDArray[Any], header: Dataset) -> NDArray[Any]:
    if any(table.get("LUTData") for table in header.get("ModalityLUTSequence") or ()):
        return np.asarray(apply_modality_lut(stored, header))
    slope, intercept = header.get("RescaleSlope") or 1, header.get("RescaleIntercept") or 0
    return np.asarray(stored * float(slope) + float(intercept))
