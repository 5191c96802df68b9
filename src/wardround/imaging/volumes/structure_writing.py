"""Move structures onto a synthetic series, and write them as an RT Structure Set."""

import copy
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from pydicom import Dataset, uid

from wardround.imaging.dicom.writing import UTF_8, item, long_string, write_dicom
from wardround.imaging.volumes.contours import (
    Points,
    index_to_patient,
    mapped,
    matrix_of,
    on_slices,
)
from wardround.imaging.volumes.structures import Structure, StructureSet
from wardround.imaging.volumes.synthetic_series import (
    WrittenSeries,
    make_instance,
    new_series,
    slice_reference,
)

# Detached Study Management, by which structure sets refer to a study.
_STUDY_CLASS = "1.2.840.10008.3.1.2.3.1"
# These say what a structure is and which density it is given, and refer to nothing else.
_OBSERVED = (
    "ROIPhysicalPropertiesSequence",
    "RTROIIdentificationCodeSequence",
    "SegmentedPropertyCategoryCodeSequence",
    "MaterialID",
)


def moved_onto(
    found: StructureSet, grid: sitk.Image, rigid: sitk.Transform | None
) -> tuple[list[Structure], list[str]]:
    """Return the structures on the grid's slices, and the names of those that reach beyond it.

    `rigid` maps the grid's frame to that of the structures.
    """
    to_grid = np.linalg.inv(matrix_of(rigid))
    to_index = np.linalg.inv(index_to_patient(grid)) @ to_grid
    moved, cut_off = [], []
    for structure in found.structures:
        outlines = structure.outlines
        if outlines:
            indices = mapped(np.concatenate(outlines), to_index)
            outlines = on_slices(outlines, found.slice_mm, grid, rigid)
            if not outlines or (indices < -0.9).any() or (indices + 0.1 > grid.GetSize()).any():
                cut_off.append(structure.name)
        marks = [(kind, mapped(points, to_grid)) for kind, points in structure.marks]
        moved.append(replace(structure, outlines=outlines, marks=marks))
    return moved, cut_off


def write_structures(
    path: Path, structures: Sequence[Structure], series: WrittenSeries, origin: str, model: str
) -> None:
    """Write structures whose outlines lie on the series' slices. `origin` says how they came."""
    # pydicom's warnings quote values, which may be a patient's.
    with warnings.catch_warnings(action="ignore"):
        content = new_series(series.header, uid.RTStructureSetStorage, "RTSTRUCT", model)
        # With explicit value representations, a contour could have only about 2,500 points.
        make_instance(content, 1, uid.ImplicitVRLittleEndian)
        content.SeriesNumber = series.header.SeriesNumber
        content.SeriesDescription = "Structures on a synthetic CT, research only"
        content.OperatorsName = None
        content.StructureSetLabel = f"sCT {series.header.SeriesNumber}"
        content.StructureSetDescription = origin
        content.StructureSetDate, content.StructureSetTime = content.SeriesDate, content.SeriesTime
        content.ApprovalStatus = "UNAPPROVED"
        content.ReferencedFrameOfReferenceSequence = [_frame_of(series)]
        numbered = list(enumerate(structures, 1))
        content.StructureSetROISequence = [
            item(
                ROINumber=number,
                ReferencedFrameOfReferenceUID=content.FrameOfReferenceUID,
                ROIName=long_string(structure.name),
                ROIGenerationAlgorithm="AUTOMATIC",
            )
            for number, structure in numbered
        ]
        content.ROIContourSequence = [_drawing(*pair, series) for pair in numbered]
        content.RTROIObservationsSequence = [_observation(*pair) for pair in numbered]
        # The scan's character set may lack letters of the structures' names.
        texts = (*content.StructureSetROISequence, *content.RTROIObservationsSequence)
        if not all(str(text).isascii() for text in texts):
            content.SpecificCharacterSet = UTF_8
        write_dicom(path, content)


def _frame_of(series: WrittenSeries) -> Dataset:
    images = item(
        SeriesInstanceUID=series.header.SeriesInstanceUID,
        ContourImageSequence=[slice_reference(instance) for instance in series.slices],
    )
    study = item(
        ReferencedSOPClassUID=_STUDY_CLASS,
        ReferencedSOPInstanceUID=series.header.StudyInstanceUID,
        RTReferencedSeriesSequence=[images],
    )
    frame = series.header.FrameOfReferenceUID
    return item(FrameOfReferenceUID=frame, RTReferencedStudySequence=[study])


def _drawing(number: int, structure: Structure, series: WrittenSeries) -> Dataset:
    contours = [_contour(kind, points) for kind, points in structure.marks]
    for outline in structure.outlines:
        index = series.image.TransformPhysicalPointToIndex(outline[0].tolist())[2]
        contours.append(_contour("CLOSED_PLANAR", outline))
        contours[-1].ContourImageSequence = [slice_reference(series.slices[index])]
    drawing = item(ReferencedROINumber=number)
    if contours:
        drawing.ContourSequence = contours
    if len(structure.colour) == 3:
        drawing.ROIDisplayColor = list(structure.colour)
    return drawing


def _contour(kind: str, points: Points) -> Dataset:
    contour = item(ContourGeometricType=kind, NumberOfContourPoints=len(points))
    text = "\\".join(f"{value:.3f}" for value in points.ravel().tolist()).encode()
    # pydicom would make an object of each number, which is slow. The file does not store the "OB".
    contour.add_new("ContourData", "OB", text + b" " * (len(text) % 2))
    return contour


def _observation(number: int, structure: Structure) -> Dataset:
    observation = item(
        ObservationNumber=number,
        ReferencedROINumber=number,
        RTROIInterpretedType=structure.kind,
        ROIInterpreter=None,
    )
    earlier = structure.observation or Dataset()
    for keyword in filter(earlier.get, _OBSERVED):
        observation.add(copy.deepcopy(earlier[keyword]))
    observation.remove_private_tags()
    return observation
