"""Write a synthetic CT as classic CT slices, in the frame of the cone-beam series it came from."""

import datetime
import shutil
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.valuerep import format_number_as_ds

from wardround.core.files import make_folder, partial_path
from wardround.imaging.dicom.writing import (
    DEIDENTIFICATION_TAGS,
    PATIENT_AND_STUDY_TAGS,
    repaired_header,
    software_versions,
    write_dicom,
)

_INTERCEPT = -1024
# Copied from the source. The standard requires these even if they are empty.
_REQUIRED_TAGS = (
    *PATIENT_AND_STUDY_TAGS,
    "PatientSex",
    "ReferringPhysicianName",
    "PositionReferenceIndicator",
    "PatientPosition",
)
_OPTIONAL_TAGS = (
    "SpecificCharacterSet",
    "IssuerOfPatientID",
    "StudyDescription",
    "AcquisitionDate",
    "AcquisitionTime",
    "BodyPartExamined",
    "Laterality",
    *DEIDENTIFICATION_TAGS,
)


def write_series(
    folder: Path, hu: sitk.Image, sources: Sequence[Dataset], comment: str, model: str
) -> None:
    """Write the volume as a series. An earlier one is replaced only once this one is complete.

    `hu` has a slice for each header in `sources`, and `model` is the hash of the model used.
    """
    partial = partial_path(folder)
    shutil.rmtree(partial, ignore_errors=True)
    try:
        # pydicom's warnings quote values, which may be a patient's.
        with warnings.catch_warnings(action="ignore"):
            image = _shared_header(repaired_header(sources[0]), hu, comment, model)
            planes = sitk.GetArrayViewFromImage(hu)
            for number, (plane, source) in enumerate(zip(planes, sources, strict=True), 1):
                _set_slice(image, number, source)
                image.PixelData = (plane - _INTERCEPT).astype("<u2").tobytes()
                write_dicom(partial / f"sct-{number:04}.dcm", image)
        make_folder(folder, private=True)
        for file in partial.iterdir():
            file.replace(folder / file.name)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _shared_header(source: Dataset, hu: sitk.Image, comment: str, model: str) -> Dataset:
    image = Dataset()
    for keyword in (*_OPTIONAL_TAGS, *_REQUIRED_TAGS):
        if keyword in source:
            image.add(source[keyword])
        elif keyword in _REQUIRED_TAGS:
            setattr(image, keyword, "")
    if not image.get("BodyPartExamined") and "Laterality" not in image:
        image.Laterality = ""  # required for a paired body part, and an unnamed one may be paired
    image.StudyInstanceUID = source.get("StudyInstanceUID") or uid.generate_uid(None)
    image.FrameOfReferenceUID = source.get("FrameOfReferenceUID") or uid.generate_uid(None)

    now = datetime.datetime.now()
    image.SOPClassUID = uid.CTImageStorage
    image.Modality = "CT"
    image.ImageType = ["DERIVED", "SECONDARY", "AXIAL"]
    image.SyntheticData = "YES"
    image.SeriesInstanceUID = uid.generate_uid(None)
    # The source's number and date let users tell a patient's fractions apart in a list.
    number, date = (str(source.get(key) or "") for key in ("SeriesNumber", "SeriesDate"))
    image.SeriesNumber = 9000 + (int(number) % 1000 if number.isdecimal() else 0)
    of_date = f" of {date}" if len(date) == 8 and date.isdecimal() else ""
    image.SeriesDescription = f"Synthetic CT{of_date}, research only"
    image.DerivationDescription = "Made from a cone-beam CT by a neural network"
    image.ImageComments = comment
    image.SeriesDate = image.ContentDate = image.InstanceCreationDate = now.strftime("%Y%m%d")
    image.SeriesTime = image.ContentTime = image.InstanceCreationTime = now.strftime("%H%M%S")
    # Planning systems pick a density curve by these, and must not pick the cone-beam scanner's.
    image.Manufacturer = "wardround"
    image.ManufacturerModelName = "wardround synthetic CT"
    image.SoftwareVersions = software_versions(model)
    image.KVP = image.AcquisitionNumber = None

    image.SliceThickness = _decimals([hu.GetSpacing()[2]])
    image.PixelSpacing = _decimals(source.PixelSpacing)
    image.ImageOrientationPatient = _decimals(source.ImageOrientationPatient)
    image.Columns, image.Rows = hu.GetSize()[:2]
    image.SamplesPerPixel = 1
    image.PhotometricInterpretation = "MONOCHROME2"
    image.BitsAllocated = image.BitsStored = 16
    image.HighBit = 15
    image.PixelRepresentation = 0
    image.RescaleSlope, image.RescaleIntercept, image.RescaleType = "1", str(_INTERCEPT), "HU"
    image.WindowCenter, image.WindowWidth = "40", "400"
    return image


def _set_slice(image: Dataset, number: int, source: Dataset) -> None:
    image.SOPInstanceUID = uid.generate_uid(None)
    image.InstanceNumber = number
    image.ImagePositionPatient = _decimals(source.ImagePositionPatient)
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    image.pop("SourceImageSequence", None)
    if uid.UID(source.get("SOPInstanceUID") or "").is_valid:  # some anonymisers write invalid UIDs
        reference = Dataset()
        reference.ReferencedSOPClassUID = uid.CTImageStorage
        reference.ReferencedSOPInstanceUID = source.SOPInstanceUID
        image.SourceImageSequence = [reference]


def _decimals(numbers: Sequence[float]) -> list[str]:
    """Format numbers within DICOM's limit of 16 characters, which some scanners exceed."""
    return [format_number_as_ds(float(number)) for number in np.asarray(numbers, float)]
