"""Read NIfTI-1 and NIfTI-2. ITK refuses the second and any shear, and prefers a stale qform."""

import gzip
import io
from contextlib import suppress
from pathlib import Path

import nibabel
import numpy as np
from numpy.typing import NDArray

from wardround.core.errors import InputError
from wardround.core.files import read_start
from wardround.imaging.volumes.geometry import Voxels, spatial_size
from wardround.imaging.volumes.regridding import Stack, even_stack

_MILLIMETRES = {1: 1000, 3: 0.001}  # in a metre and a micrometre, by NIfTI's codes
_RAS_TO_LPS = np.array([[-1], [-1], [1]])
_STALE_QFORM = "The NIfTI file's qform and sform disagree. The sform was used"


def read_nifti(path: Path, *, layered: bool) -> tuple[list[Voxels], Stack, tuple[str, ...]]:
    """Return the layers, their grid and any notes. Only a `layered` file may have several."""
    # Files are often renamed with or without .gz, so go by the content.
    is_zipped = read_start(path, 2) == b"\x1f\x8b"
    with gzip.open(path) if is_zipped else path.open("rb") as file:
        is_second = nibabel.Nifti2Header.may_contain_header(file.read(540))
        file.seek(0)
        assert isinstance(file, io.IOBase)
        image = (nibabel.Nifti2Image if is_second else nibabel.Nifti1Image).from_stream(file)
        if image.get_data_dtype().kind not in "iuf":
            raise InputError(f"{path} has several values in each voxel. Expected one, in HU.")
        size = spatial_size(path, image.shape, layered=layered)
        affine, notes = _affine(image.header)
        stack = _stack(size, affine, image.header)
        stack.check(path)
        stored = image.get_fdata(dtype=np.float32).T.reshape(-1, *size[::-1])
        file.seek(0, io.SEEK_END)  # gzip checks its sum only at the end
    # Tools write NaN where they have no data. A 0 that spreads from the corners counts as padding.
    return list(np.nan_to_num(stored, copy=False, posinf=0, neginf=0)), stack, notes


def _affine(header: nibabel.Nifti1Header) -> tuple[NDArray[np.float64], tuple[str, ...]]:
    """Return the three rows that map a voxel's index to LPS, in the file's unit."""
    forms = []
    for get_form in (header.get_sform, header.get_qform):
        with suppress(ValueError):  # a quaternion that is no rotation
            form, code = get_form(coded=True)  # type: ignore[no-untyped-call]
            if code and np.isfinite(form).all() and np.linalg.det(form):
                forms.append(form[:3] * _RAS_TO_LPS)
    if not forms:  # ITK, and so most viewers, take such a file's axes as LPS
        return np.eye(3, 4) * header["pixdim"][1:4, np.newaxis], ()
    corners = np.array([[0, 0, 0, 1], *np.c_[np.diag(header["dim"][1:4]), np.ones(3)]])
    apart = np.abs((forms[0] - forms[-1]) @ corners.T).max()
    return forms[0], (_STALE_QFORM,) * bool(apart > np.linalg.norm(forms[0][:, :3], axis=0).min())


def _stack(
    size: tuple[int, ...], affine: NDArray[np.float64], header: nibabel.Nifti1Header
) -> Stack:
    lengths = np.linalg.norm(affine[:, :3], axis=0)
    # pixdim has the spacing without the rounding of an oblique matrix, unless it is stale too.
    stated = header["pixdim"][1:4].astype(float)
    spacing = stated if np.allclose(stated, lengths, rtol=1e-5, atol=0) else lengths
    unit = _MILLIMETRES.get(int(header["xyzt_units"]) & 7, 1)
    axes = (affine[:, :3] / lengths).T
    return even_stack(size, affine[:, 3] * unit, axes, tuple((spacing * unit).tolist()))
