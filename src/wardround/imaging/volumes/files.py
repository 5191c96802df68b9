"""Read and write volumes: MHA, NIfTI or NRRD files, or folders that hold a DICOM series."""

import gzip
import os
import re
import tempfile
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from pydicom import Dataset

from wardround.core.errors import InputError
from wardround.core.files import read_start, reading, replacing, require_not_pipe
from wardround.imaging.volumes.geometry import check_grid
from wardround.imaging.volumes.series import read_series

_VOLUME_NAME = re.compile(r"(.+)\.(mha|mhd|nii|nii\.gz|nrrd|nhdr)", re.IGNORECASE)
_DATA_FILE = re.compile(rb"(?im)^(?:ElementDataFile *=|data ?file:) *(.*?)\s*$")
# We choose the reader, since SimpleITK does not recognise a suffix such as `.MHA`.
_READERS = {"m": "MetaImageIO", "ni": "NiftiImageIO", "n": "NrrdImageIO"}


@dataclass(frozen=True)
class Volume:
    path: Path
    #: In float32, on the grid as it is stored.
    image: sitk.Image
    #: The header of each slice, in the image's order, if it came from DICOM.
    headers: list[Dataset]

    def tag(self, keyword: str) -> str:
        return str(self.headers[0].get(keyword) or "").strip() if self.headers else ""


def volume_stem(name: str) -> str | None:
    """Return `cbct` for `cbct.nii.gz`, or None if the name has no volume suffix."""
    match = _VOLUME_NAME.fullmatch(name)
    return match[1] if match else None


def read_volume(path: Path) -> Volume:
    require_not_pipe(path)
    if path.is_dir():
        return Volume(path, *read_series(path))
    if not (match := _VOLUME_NAME.fullmatch(path.name)):
        raise InputError(
            f"{path} is not an MHA, NIfTI or NRRD file. For a DICOM series, give its folder."
        )
    suffix = match[2].lower()
    if suffix in ("mhd", "nhdr"):  # its voxels are in another file, which the header names
        with reading(path), path.open("rb") as header:
            for data_file in _DATA_FILE.findall(header.read(2**16)):
                require_not_pipe(path.parent / os.fsdecode(data_file))
    reader = sitk.ImageFileReader()
    reader.SetFileName(str(path))
    reader.SetImageIO(next(io for start, io in _READERS.items() if suffix.startswith(start)))
    try:
        reader.ReadImageInformation()
        if reader.GetNumberOfComponents() > 1:
            raise InputError(f"{path} has several values in each voxel. Expected one, in HU.")
        check_grid(path, reader.GetSize(), reader.GetSpacing())
        if suffix.startswith("nii"):
            _require_whole_nifti(path, reader)
        reader.SetOutputPixelType(sitk.sitkFloat32)
        image = reader.Execute()
    except (RuntimeError, OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} is cut short, damaged, or not a .{suffix} file.") from error
    axes = np.reshape(image.GetDirection(), (3, 3))
    if not np.allclose(axes.T @ axes, np.eye(3), atol=5e-3):
        raise InputError(f"{path} has axes that are not at right angles. Resample it first.")
    if not np.isfinite(sitk.GetArrayViewFromImage(image)).all():
        raise InputError(f"{path} holds NaN or infinity. Expected HU, with -1000 for no data.")
    return Volume(path, image, [])


def _require_whole_nifti(path: Path, reader: sitk.ImageFileReader) -> None:
    """Refuse a truncated file. ITK would fill its end with zeros, which would read as water."""
    voxel_bytes = np.prod(reader.GetSize()) * int(reader.GetMetaData("bitpix")) // 8
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        file.seek(int(float(reader.GetMetaData("vox_offset"))) + int(voxel_bytes) - 1)
        if not file.read(2):
            raise EOFError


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
