"""What all the DICOM that wardround writes has in common."""

import io
from importlib.metadata import version
from pathlib import Path

from pydicom import Dataset

from wardround.core.files import make_folder, write_bytes


def software_versions(model: str) -> list[str]:
    """For Software Versions (0018,1020): the release, and the SHA-256 of the model's tensors."""
    return [version("wardround"), model]


def write_dicom(path: Path, content: Dataset) -> None:
    """Only its owner can read it."""
    # Through memory, since pydicom hides the cause of a failed write, such as a full disk.
    encoded = io.BytesIO()
    content.save_as(encoded, enforce_file_format=True)
    make_folder(path.parent, private=True)
    write_bytes(path, encoded.getvalue(), private=True)
