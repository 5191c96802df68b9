"""Read and write volumes: MHA, NIfTI or NRRD files, or folders that hold a DICOM series."""

import os
import re
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from wardround.core.errors import InputError
from wardround.core.files import read_start, reading, replacing, require_not_pipe
from wardround.imaging.images import is_dicom
from wardround.imaging.volumes.geometry import Volume, Voxels, spatial_size, voxels_of
from wardround.imaging.volumes.regridding import Stack, even_stack, image_on_grid
from wardround.imaging.volumes.series import Series, read_series

_VOLUME_NAME = re.compile(r"(.+)\.(mha|mhd|nii|nii\.gz|nrrd|nhdr)", re.IGNORECASE)
_DATA_FILE = re.compile(rb"(?im)^(?:ElementDataFile *=|data ?file:) *(.*?)\s*$")
# 3D Slicer saves a segmentation as NAME.seg.nrrd, and a label map as NAME-label.nrrd.
_SLICER_LABELS = re.compile(r"(.+?)(\.nii)?(\.seg|-label)", re.IGNORECASE)


def volume_stem(name: str) -> str | None:
    """Return `cbct` for `cbct.nii.gz`, or None if the name has no volume suffix."""
    match = _VOLUME_NAME.fullmatch(name)
    return match[1] if match else None


def labels_stem(name: str) -> str | None:
    """Return `mask` for `mask.seg.nrrd`, or None if it is not how 3D Slicer names labels."""
    match = _SLICER_LABELS.fullmatch(volume_stem(name) or "")
    return match[1] if match else None


def read_volume(
    path: Path, files: Sequence[Path] = (), wanted: Callable[[Series], bool] | None = None
) -> Volume:
    """Read a volume file, or DICOM. `files` and `wanted` choose a series, as in `read_series`."""
    require_not_pipe(path)
    if path.is_dir() or (not volume_stem(path.name) and is_dicom(path)):
        return read_series(path, files, wanted)
    (voxels,), stack, notes = _read_file(path, layered=False)
    image = image_on_grid(voxels, stack)
    return Volume(path, image, [], (*notes, *stack.notes), resampled=bool(stack.notes))


def read_labels(path: Path) -> list[sitk.Image]:
    """Read a mask or a label map. It has several layers if its segments overlap."""
    if path.is_dir():
        return [read_volume(path).image]
    layers, stack, _ = _read_file(path, layered=True)
    return [image_on_grid(layer, stack, labels=True) for layer in layers]


def _read_file(path: Path, *, layered: bool) -> tuple[list[Voxels], Stack, tuple[str, ...]]:
    require_not_pipe(path)
    if not (match := _VOLUME_NAME.fullmatch(path.name)):
        raise InputError(f"{path} is not an MHA, NIfTI, NRRD or DICOM file.")
    suffix = match[2].lower()
    try:
        if suffix.startswith("nii"):
            from wardround.imaging.volumes.nifti import read_nifti  # nibabel is slow to import

            return read_nifti(path, layered=layered)
        return *_read_with_itk(path, suffix, layered=layered), ()
    except InputError:
        raise
    except Exception as error:  # the readers have no common exception class
        # ITK's message starts with places in its own source, and ends with the cause.
        reason = (str(error).strip() or type(error).__name__).splitlines()[-1].rstrip(".")[:300]
        raise InputError(
            f"{path} cannot be read ({reason}). If it is cut short, export it again."
        ) from error


def _read_with_itk(path: Path, suffix: str, *, layered: bool) -> tuple[list[Voxels], Stack]:
    if suffix in ("mhd", "nhdr"):  # its voxels are in another file, which the header names
        with reading(path), path.open("rb") as header:
            for data_file in _DATA_FILE.findall(header.read(2**16)):
                require_not_pipe(path.parent / os.fsdecode(data_file))
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    # We choose the reader, since SimpleITK does not recognise a suffix such as `.MHA`.
    reader.SetImageIO("MetaImageIO" if suffix.startswith("m") else "NrrdImageIO")
    reader.ReadImageInformation()
    # ITK takes a segmentation's layers for the values of a vector.
    values, sides = reader.GetNumberOfComponents(), reader.GetSize()
    if values > 1 and not layered:
        raise InputError(f"{path} has several values in each voxel. Expected one, in HU.")
    size = spatial_size(path, (*sides, values) if values > 1 else sides, layered=layered)
    axes = np.reshape(reader.GetDirection(), (len(sides), -1))[:3, :3].T
    stack = even_stack(size, np.array(reader.GetOrigin()[:3]), axes, reader.GetSpacing()[:3])
    stack.check(path)
    stored = voxels_of(reader.Execute()).astype(np.float32, copy=False)
    if not np.isfinite(stored).all():
        raise InputError(f"{path} holds NaN or infinity. Expected HU, with -1000 for no data.")
    return list(np.moveaxis(stored.reshape(-1, values), 1, 0).reshape(-1, *size[::-1])), stack


def write_mha(path: Path, image: sitk.Image) -> None:
    """Write an MHA file that only its owner can read."""
    # ITK needs the .mha suffix and creates world-readable files, so write in a private folder.
    with (
        replacing(path, private=True) as partial,
        tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as private,
    ):
        temporary = Path(private, "volume.mha")
        with suppress(RuntimeError):
            sitk.WriteImage(image, str(temporary))
            if temporary.stat().st_size > sitk.GetArrayViewFromImage(image).nbytes:
                temporary.chmod(0o600)
                temporary.replace(partial)
                return
        # ITK does not say why it failed. Writing more makes the system raise the real cause.
        with temporary.open("ab") as file:
            file.write(sitk.GetArrayViewFromImage(image).data)
        raise OSError(f"{path} cannot be written.")


def files_of_volume(path: Path) -> list[Path]:
    """Return the file and, for a header such as NAME.mhd, the data files that it names."""
    if path.suffix.lower() not in (".mhd", ".nhdr"):
        return [path]
    header = read_start(path, 2**20)
    siblings = sorted(path.parent.iterdir())
    return [path, *(p for p in siblings if os.fsencode(p.name) in header and p.is_file())]
