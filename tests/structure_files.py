"""RT Structure Sets for tests, written without any of wardround's own writers."""

import numpy as np
from pydicom import FileMetaDataset, uid
from scan_files import item

from wardround.imaging.volumes.contours import mask_of
from wardround.imaging.volumes.structures import read_structure_set


def circle(centre, radius, count=60):
    turn = np.linspace(0, 2 * np.pi, count, endpoint=False)
    return centre + radius * np.c_[np.cos(turn), np.sin(turn), 0 * turn]


def ball(centre, radius, levels):
    x, y, z = centre
    inside = [level for level in levels if abs(level - z) < radius]
    return [circle((x, y, level), np.sqrt(radius**2 - (level - z) ** 2)) for level in inside]


def save_structures(path, structures, frame="1.2.3.4", series=None, **tags):
    """`structures` are pairs of a name and its contours. A contour of one point is a POINT."""
    content = item(SOPClassUID=uid.RTStructureSetStorage, SOPInstanceUID=uid.generate_uid())
    content.update({"Modality": "RTSTRUCT", "PatientID": "007", "StructureSetLabel": "Plan"} | tags)
    study = item(RTReferencedSeriesSequence=[item(SeriesInstanceUID=series or "1.9")])
    content.ReferencedFrameOfReferenceSequence = [
        item(FrameOfReferenceUID=frame, RTReferencedStudySequence=[study])
    ]
    content.StructureSetROISequence, content.ROIContourSequence = [], []
    content.RTROIObservationsSequence = []
    for number, (name, contours) in enumerate(structures, 1):
        drawn = [
            item(
                ContourGeometricType="POINT" if len(points) == 1 else "CLOSED_PLANAR",
                NumberOfContourPoints=len(points),
                ContourData=[f"{value:.4f}" for value in np.ravel(points)],
            )
            for points in contours
        ]
        content.StructureSetROISequence.append(
            item(ROINumber=number, ROIName=name, ReferencedFrameOfReferenceUID=frame)
        )
        # In another order than the names, as only the numbers link them.
        content.ROIContourSequence.insert(
            0, item(ReferencedROINumber=number, ContourSequence=drawn, ROIDisplayColor=[255, 0, 9])
        )
        content.RTROIObservationsSequence.append(
            item(ObservationNumber=number, ReferencedROINumber=number, RTROIInterpretedType="PTV")
        )
    content.file_meta = FileMetaDataset()
    content.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian
    path.parent.mkdir(parents=True, exist_ok=True)
    content.save_as(path, enforce_file_format=True)
    return path


def read_structures(path, grid, transform=None):
    """Read a structure set with wardround, as a mask on the grid for each outlined structure."""
    found = read_structure_set(path)
    drawn = [structure for structure in found.structures if structure.outlines]
    return {s.name: mask_of(s.outlines, found.slice_mm, grid, transform) for s in drawn}
