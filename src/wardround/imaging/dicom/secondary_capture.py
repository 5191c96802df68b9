"""Write pictures of results as Secondary Capture images, which every viewer can show."""

from collections.abc import Iterable
from pathlib import Path

import highdicom as hd
import numpy as np
from PIL import Image
from pydicom import Dataset, uid

from wardround.core.familiarity import UNFAMILIAR
from wardround.imaging.dicom.writing import (
    UTF_8,
    item,
    series_description,
    software_versions,
    source_image,
    write_dicom,
)


def write_captures(
    folder: Path, header: Dataset, pictures: Iterable[Image.Image], model: str, *, unfamiliar: bool
) -> None:
    """Write the pictures as one series in the study of the image with this `header`.

    `model` is the hash of the model. Raises `UnfitHeaderError` if none can refer to this image.
    """
    series = hd.UID()
    for number, picture in enumerate(pictures, 1):
        with source_image(header) as image:
            capture = hd.SOPClass(
                image.StudyInstanceUID,
                series,
                series_number=902,
                sop_instance_uid=hd.UID(),
                sop_class_uid=uid.SecondaryCaptureImageStorage,
                instance_number=number,
                modality="OT",
                manufacturer="wardround",
                transfer_syntax_uid=uid.ExplicitVRLittleEndian,
                series_description=series_description("pictures", unfamiliar=unfamiliar),
                software_versions=software_versions(model),  # type: ignore[arg-type]
                specific_character_set=UTF_8,
            )
            capture.copy_patient_and_study_information(image)
            capture.ImageType, capture.ConversionType = ["DERIVED", "SECONDARY"], "WSD"
            capture.PatientOrientation = capture.Laterality = None  # required, even if empty
            if unfamiliar:
                capture.ImageComments = UNFAMILIAR
            source = item(
                ReferencedSOPClassUID=image.SOPClassUID,
                ReferencedSOPInstanceUID=image.SOPInstanceUID,
            )
            capture.SourceImageSequence = [source]
            pixels = np.asarray(picture.convert("RGB"))
            capture.set_pixel_data(pixels, "RGB", 8, generate_instance_uid=False)
            write_dicom(folder / f"picture-{number}.dcm", capture)
