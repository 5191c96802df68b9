"""Write a synthetic CT as classic CT slices, in the frame of the cone-beam series it came from."""

import copy
import datetime
import shutil
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.valuerep import format_number_as_ds

from wardround.core.files import make_folder, partial_path
from wardround.imaging.dicom.writing import (
    DEIDENTIFICATION_TAGS,
    PATIENT_AND_STUDY_TAGS,
    item,
    repaired_header,
    software_versions,
    write_dicom,
)
from wardround.imaging.volumes.slice_headers import frame_of, position_of

MANUFACTURER = "wardround"
_INTERCEPT = -1024
# Copied from the source. The standard requires these even if they are empty.
_REQUIRED_TAGS = (
    *PATIENT_AND_STUDY_TAGS,
    "PatientSex",
    "ReferringPhysicianName",
    "StudyInstanceUID",
    "FrameOfReferenceUID",
    "PositionReferenceIndicator",
)
_OPTIONAL_TAGS = (
    "SpecificCharacterSet",
    "IssuerOfPatientID",
    "StudyDescription",
    *DEIDENTIFICATION_TAGS,
)
_IMAGE_TAGS = ("AcquisitionDate", "AcquisitionTime", "BodyPartExamined", "Laterality")


@dataclass(frozen=True)
class WrittenSeries:
    image: sitk.Image
    #: What it was started from, and the tags that all its slices share.
    source: Dataset
    header: Dataset
    #: Each slice's SOP Instance UID, in the image's order.
    slices: list[str]


def source_header(first_slice: Dataset) -> Dataset:
    """Return the header that a scan's results start from. They share any UID that it makes up."""
    with warnings.catch_warnings(action="ignore"):
        source = repaired_header(first_slice)
        for keyword in ("StudyInstanceUID", "FrameOfReferenceUID"):
            setattr(source, keyword, source.get(keyword) or uid.generate_uid(None))
    return source


def write_series(
    folder: Path,
    hu: sitk.Image,
    source: Dataset,
    slices: Sequence[Dataset] | None,
    comment: str,
    model: str,
    *,
    completed: bool = False,
) -> WrittenSeries:
    """Write the volume as a series. An earlier one is replaced only once this one is complete.

    `source` comes from `source_header`, and `model` is the hash of the model used. `slices` are the
    cone-beam headers, one for each slice of `hu`, or None if it is on another grid. `completed`
    says that the planning CT has enlarged it.
    """
    partial, written = partial_path(folder), []
    shutil.rmtree(partial, ignore_errors=True)
    try:
        # pydicom's warnings quote values, which may be a patient's.
        with warnings.catch_warnings(action="ignore"):
            header = _shared_header(source, hu, comment, model, completed=completed)
            for index, plane in enumerate(sitk.GetArrayViewFromImage(hu)):
                image = _slice(header, hu, index, slices[index] if slices else None)
                image.PixelData = (plane - _INTERCEPT).astype("<u2").tobytes()
                write_dicom(partial / f"sct-{index + 1:04}.dcm", image)
                written.append(image.SOPInstanceUID)
        make_folder(folder, private=True)
        for file in partial.iterdir():
            file.replace(folder / file.name)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return WrittenSeries(hu, source, header, written)


def new_series(source: Dataset, sop_class: str, modality: str, model: str) -> Dataset:
    """Start a series of ours, of the patient, study and frame of reference of `source`."""
    content = Dataset()
    for keyword in (*_OPTIONAL_TAGS, *_REQUIRED_TAGS):
        if keyword in source:
            content.add(copy.deepcopy(source[keyword]))
        elif keyword in _REQUIRED_TAGS:
            setattr(content, keyword, "")
    content.SOPClassUID, content.Modality = sop_class, modality
    content.SeriesInstanceUID = uid.generate_uid(None)
    now = datetime.datetime.now()
    content.SeriesDate = content.InstanceCreationDate = now.strftime("%Y%m%d")
    content.SeriesTime = content.InstanceCreationTime = now.strftime("%H%M%S")
    # Planning systems pick a density curve by these, and must not pick the cone-beam scanner's.
    content.Manufacturer = MANUFACTURER
    content.ManufacturerModelName = "wardround synthetic CT"
    content.SoftwareVersions = software_versions(model)
    return content


def make_instance(content: Dataset, number: int, syntax: uid.UID) -> None:
    content.SOPInstanceUID, content.InstanceNumber = uid.generate_uid(None), number
    content.file_meta = FileMetaDataset()
    content.file_meta.TransferSyntaxUID = syntax


def slice_reference(instance: str, sop_class: str = uid.CTImageStorage) -> Dataset:
    return item(ReferencedSOPClassUID=sop_class, ReferencedSOPInstanceUID=instance)


def _shared_header(
    source: Dataset, hu: sitk.Image, comment: str, model: str, *, completed: bool
) -> Dataset:
    image = new_series(source, uid.CTImageStorage, "CT", model)
    for keyword in _IMAGE_TAGS:
        if keyword in source:
            image.add(source[keyword])
    image.PatientPosition = source.get("PatientPosition")
    if not image.get("BodyPartExamined") and "Laterality" not in image:
        image.Laterality = ""  # required for a paired body part, and an unnamed one may be paired
    image.ImageType = ["DERIVED", "SECONDARY", "AXIAL"]
    image.SyntheticData = "YES"
    # The source's number and date let users tell a patient's fractions apart in a list.
    number, date = (str(source.get(key) or "") for key in ("SeriesNumber", "SeriesDate"))
    image.SeriesNumber = 9000 + (int(number) % 1000 if number.isdecimal() else 0) + 1000 * completed
    of_date = f" of {date}" if len(date) == 8 and date.isdecimal() else ""
    added = " with planning CT" if completed else ""
    image.SeriesDescription = f"Synthetic CT{of_date}{added}, research only"
    image.DerivationDescription = "Made from a cone-beam CT by a neural network"
    image.ImageComments = comment
    image.ContentDate, image.ContentTime = image.SeriesDate, image.SeriesTime
    image.KVP = image.AcquisitionNumber = None

    image.SliceThickness = decimals([hu.GetSpacing()[2]])
    image.PixelSpacing = decimals(hu.GetSpacing()[1::-1])
    image.ImageOrientationPatient = decimals(
        np.reshape(hu.GetDirection(), (3, 3)).T.flat[:6].tolist()
    )
    image.Columns, image.Rows = hu.GetSize()[:2]
    image.SamplesPerPixel = 1
    image.PhotometricInterpretation = "MONOCHROME2"
    image.BitsAllocated = image.BitsStored = 16
    image.HighBit = 15
    image.PixelRepresentation = 0
    image.RescaleSlope, image.RescaleIntercept, image.RescaleType = "1", str(_INTERCEPT), "HU"
    image.WindowCenter, image.WindowWidth = "40", "400"
    return image


def _slice(header: Dataset, hu: sitk.Image, index: int, source: Dataset | None) -> Dataset:
    image = header[:]  # a new data set that shares the elements, none of which is changed
    make_instance(image, index + 1, uid.ExplicitVRLittleEndian)
    if source is None:
        image.ImagePositionPatient = decimals(hu.TransformIndexToPhysicalPoint((0, 0, index)))
        return image
    image.ImagePositionPatient = decimals(position_of(source).tolist())
    if uid.UID(source.get("SOPInstanceUID") or "").is_valid:  # some anonymisers write invalid UIDs
        reference = slice_reference(source.SOPInstanceUID, source.SOPClassUID)
        if frame := frame_of(source):
            reference.ReferencedFrameNumber = frame
        image.SourceImageSequence = [reference]
    return image


def decimals(numbers: Sequence[float]) -> list[str]:
    """Format numbers within DICOM's limit of 16 characters, which some scanners exceed."""
    return [format_number_as_ds(float(number)) for number in np.asarray(numbers, float)]
