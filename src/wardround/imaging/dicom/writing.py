"""Helpers for every DICOM file that wardround writes."""

import io
from importlib.metadata import version
from pathlib import Path

from pydicom import Dataset

from wardround.core.files import make_folder, write_bytes

#: The standard requires these even if they are empty. Anonymisers often remove them.
PATIENT_AND_STUDY_TAGS = (
    "PatientName",
    "PatientID",
    "PatientBirthDate",
    "StudyDate",
    "StudyTime",
    "StudyID",
    "AccessionNumber",
)


def software_versions(model: str) -> list[str]:
    """Return Software Versions (0018,1020): the release, and the hash of the model's tensors."""
    return [version("wardround"), model]


def write_dicom(path: Path, content: Dataset) -> None:
    """Write a DICOM file that only its owner can read."""
    # Encode in memory first, since pydicom hides the cause of a failed write, such as a full disk.
    encoded = io.BytesIO()
    content.save_as(encoded, enforce_file_format=True)
    make_folder(path.parent, private=True)
    write_bytes(path, encoded.getvalue(), private=True)
