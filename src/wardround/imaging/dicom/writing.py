"""Helpers for every DICOM file that wardround writes."""

import copy
import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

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
#: Patient Identity Removed, and the two ways to say how. "YES" requires one of them.
DEIDENTIFICATION_TAGS = (
    "PatientIdentityRemoved",
    "DeidentificationMethod",
    "DeidentificationMethodCodeSequence",
)
UTF_8 = "ISO_IR 192"
_NEEDED = ("SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID")
_MAX_LONG_STRING = 64


class UnfitHeaderError(Exception):
    """No result can be written for this header. The message completes "they have ..."."""


@contextmanager
def source_image(header: Dataset) -> Iterator[Dataset]:
    """Yield a repaired copy of the header. If the block rejects it, raise `UnfitHeaderError`."""
    if missing := [keyword for keyword in _NEEDED if not header.get(keyword)]:
        raise UnfitHeaderError(f"no {' or '.join(missing)}")
    try:
        with warnings.catch_warnings(action="ignore"):  # about the form of the patient's name
            yield repaired_header(header)
    except (ValueError, TypeError, AttributeError) as error:
        raise UnfitHeaderError(f"a header that is not valid ({str(error).rstrip('.')})") from error


def repaired_header(header: Dataset) -> Dataset:
    """Return a copy whose patient and study tags are valid in a new file."""
    image = copy.deepcopy(header)
    image.decode()  # so that names survive a change of character set
    for keyword in PATIENT_AND_STUDY_TAGS:
        setattr(image, keyword, image.get(keyword) or None)
    sex = str(image.get("PatientSex") or "")[:1].upper()
    image.PatientSex = sex if sex in ("M", "F", "O") else None
    # Old scanners write 1997.04.24 and 14:04:38, which the standard no longer allows.
    for keyword, mark in (("StudyDate", "."), ("PatientBirthDate", "."), ("StudyTime", ":")):
        setattr(image, keyword, str(image.get(keyword) or "").replace(mark, "") or None)
    removed, *methods = (image.get(keyword) for keyword in DEIDENTIFICATION_TAGS)
    if removed == "YES" and not any(methods):
        image.pop("DeidentificationMethodCodeSequence", None)
        image.DeidentificationMethod = "Not stated in the source image"
    return image


def has_frames(image: Dataset) -> bool:
    """Whether a reference to the image may name a frame. Some stills say that they have one."""
    return int(image.get("NumberOfFrames") or 1) > 1


def item(**tags: Any) -> Dataset:
    """Make an item of a sequence, from keywords and their values."""
    made = Dataset()
    for keyword, value in tags.items():
        setattr(made, keyword, value)
    return made


def long_string(text: str) -> str:
    """Fit a user's text to DICOM's Long String: one line of 64 bytes, without a backslash."""
    line = " ".join(text.replace("\\", "/").split())
    return line.encode()[:_MAX_LONG_STRING].decode(errors="ignore")


def series_description(content: str, *, unfamiliar: bool) -> str:
    subject = ": unlike the training data" if unfamiliar else f" {content}"
    return f"wardround{subject}, for research only"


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
