"""Write a rigid registration as a DICOM Spatial Registration object (PS3.3, A.39.1)."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import highdicom as hd
import SimpleITK as sitk
from pydicom import Dataset, uid
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from wardround.imaging.dicom.writing import item, write_dicom
from wardround.imaging.volumes.contours import matrix_of
from wardround.imaging.volumes.synthetic_series import (
    WrittenSeries,
    decimals,
    make_instance,
    new_series,
    slice_reference,
)


def write_registration(
    path: Path, rigid: sitk.Transform, series: WrittenSeries, ct: Sequence[Dataset], model: str
) -> None:
    """Register the synthetic series to the planning CT, whose slices' headers are `ct`.

    `rigid` maps the series' frame to the CT's. The object is in the CT's frame, so that is the
    direction in which DICOM stores the matrix too.
    """
    # pydicom's warnings quote values, which may be a patient's.
    with warnings.catch_warnings(action="ignore"):
        content = new_series(series.header, uid.SpatialRegistrationStorage, "REG", model)
        make_instance(content, 1, uid.ExplicitVRLittleEndian)
        content.FrameOfReferenceUID = ct[0].FrameOfReferenceUID
        content.PositionReferenceIndicator = ct[0].get("PositionReferenceIndicator")
        content.SeriesNumber = series.header.SeriesNumber
        content.Laterality = None  # required for a paired body part, and this names none
        content.SeriesDescription = "Synthetic CT to planning CT, research only"
        content.ContentDate, content.ContentTime = content.SeriesDate, content.SeriesTime
        content.ContentLabel = "SCT_TO_CT"
        content.ContentDescription = "Rigid and automatic. Not the match made at treatment"
        content.ContentCreatorName = None
        # The frames of an enhanced CT share one instance.
        planning = list(dict.fromkeys(header.get("SOPInstanceUID") for header in ct))
        content.RegistrationSequence = [
            _frame(ct[0], planning, None, codes.DCM.FrameOfReferenceIdentity),
            _frame(series.header, series.slices, rigid, codes.DCM.ImageContentBasedAlignment),
        ]
        content.ReferencedSeriesSequence = [_series(series.header, series.slices)]
        study = ct[0].get("StudyInstanceUID") or content.StudyInstanceUID
        if study == content.StudyInstanceUID:
            content.ReferencedSeriesSequence.append(_series(ct[0], planning))
        else:
            content.StudiesContainingOtherReferencedInstancesSequence = [
                item(StudyInstanceUID=study, ReferencedSeriesSequence=[_series(ct[0], planning)])
            ]
        write_dicom(path, content)


def _frame(
    header: Dataset, slices: Sequence[str], rigid: sitk.Transform | None, method: Code
) -> Dataset:
    matrix = item(
        FrameOfReferenceTransformationMatrixType="RIGID",
        FrameOfReferenceTransformationMatrix=decimals(matrix_of(rigid).ravel().tolist()),
    )
    method_item = hd.sr.CodedConcept.from_code(method)
    return item(
        FrameOfReferenceUID=header.FrameOfReferenceUID,
        ReferencedImageSequence=[slice_reference(one, header.SOPClassUID) for one in slices],
        MatrixRegistrationSequence=[
            item(MatrixSequence=[matrix], RegistrationTypeCodeSequence=[method_item])
        ],
    )


def _series(header: Dataset, slices: Sequence[str]) -> Dataset:
    return item(
        SeriesInstanceUID=header.get("SeriesInstanceUID"),
        ReferencedInstanceSequence=[slice_reference(one, header.SOPClassUID) for one in slices],
    )
