"""Read DICOM segmentations: binary, fractional and label maps."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import highdicom as hd
import numpy as np
import pydicom
from pydicom import Dataset

from wardround.imaging.dicom.frame_headers import functional_groups
from wardround.imaging.formats.recording import decoding, refuse_past_limits
from wardround.imaging.images import is_dicom
from wardround.imaging.labels.annotations import SiteFiles, check_frame, check_size
from wardround.imaging.labels.class_lists import DrawnNames, is_background
from wardround.imaging.labels.drawings import Bitmap, Mask
from wardround.imaging.labels.outlines import Outlines
from wardround.imaging.scans import Scan

# For each attribute of a scan's geometry: where a segmentation has it, and how far it may differ.
_GEOMETRY = {
    "ImageOrientationPatient": ("PlaneOrientationSequence", 0.001),
    "ImagePositionPatient": ("PlanePositionSequence", 0.1),
}


def read_segmentations(given: SiteFiles, found: Outlines) -> None:
    reader, problems = _SegmentationReader(given, found), given.remarks.problems
    orphans = []
    for name in given.segmentations:
        path = given.files[name]
        try:
            with problems.gathered():
                orphans += [] if reader.read(name, path) else [name]
        except ValueError as error:
            problems.append(f"{path}: {error}.")
    missing = found.missing(given.scans.values())
    if orphans and (missing or not found.frames):
        problems.append(
            f"{given.files[orphans[0]]} refers to images that are not in {given.files.folder}, as "
            f"do {len(orphans) - 1} more segmentations. Add the DICOM files that were segmented. "
            "If they were anonymised, their UIDs must change together with the segmentations'."
        )
    else:
        given.remarks.count(orphans, "Segmentations whose images are not here")
        given.remarks.count(missing, "Images that are in no segmentation, and are left out")


class _SegmentationReader:
    def __init__(self, given: SiteFiles, found: Outlines) -> None:
        self._found, self._names = found, DrawnNames(given.files, found.classes)
        self._owners: dict[tuple[str, int, str], str] = {}
        self._scans: dict[str, list[Scan]] = defaultdict(list)
        for scan in given.scans.values():
            if is_dicom(scan.path):
                self._scans[_header(scan).get("SOPInstanceUID", "")].append(scan)

    def read(self, name: str, path: Path) -> bool:
        """Add a file's masks. Return False if none of its images is here."""
        with decoding(path):
            content = hd.seg.segread(path)
            refuse_past_limits(path, content.Columns, content.Rows, content.number_of_frames)
            written = {
                number: content.get_segment_description(number).segment_label
                for number in content.segment_numbers
            }
            groups = [
                functional_groups(content, index) for index in range(content.number_of_frames)
            ]
        labels = {n: self._names.spelling_of(w) for n, w in written.items() if not is_background(w)}
        classes, used = list(dict.fromkeys(labels.values())), False
        for index, group in enumerate(groups):
            source = _source_of(content, group)
            for scan in self._scans.get(source.get("ReferencedSOPInstanceUID"), ()):
                used, frame = True, _frame_of(source, scan)
                check_size(content.Columns, content.Rows, scan.shape)
                _check_geometry(source, group, scan)
                self._claim(name, scan, frame, classes)
                with decoding(path):
                    masks = list(_masks_in(content, index, group))
                for number, mask in masks:
                    if number in labels and mask.any():
                        self._found.add(scan.name, frame, scan.shape, Bitmap(labels[number], mask))
        return used

    def _claim(self, name: str, scan: Scan, frame: int, classes: list[str]) -> None:
        self._found.begin(scan.name, frame)
        for label in classes:
            if (scan.name, frame, label) not in self._owners:
                self._found.state(scan.name, frame, [label])
            if (owner := self._owners.setdefault((scan.name, frame, label), name)) != name:
                raise ValueError(f"{owner} has '{label}' for {scan.name} too; keep one")


def _header(scan: Scan) -> Dataset:
    with decoding(scan.path):
        tags = ["SOPInstanceUID", *_GEOMETRY]
        return pydicom.dcmread(scan.path, stop_before_pixels=True, force=True, specific_tags=tags)


def _source_of(content: Dataset, group: Dataset) -> Dataset:
    sources: list[Dataset] = [
        source
        for derivation in group.get("DerivationImageSequence") or ()
        for source in derivation.get("SourceImageSequence") or ()
    ] or [
        source
        for series in content.get("ReferencedSeriesSequence") or ()
        for source in series.get("ReferencedInstanceSequence") or ()
    ]
    if len(sources) != 1:
        raise ValueError(
            "it does not name one source image for each frame (0008,2112); export it on the "
            "image's own pixels, or as PNG masks"
        )
    return sources[0]


def _frame_of(source: Dataset, scan: Scan) -> int:
    number = source.get("ReferencedFrameNumber")
    if not isinstance(number, int) or number < 1:
        if scan.is_clip:
            raise ValueError(f"it does not say which frame of {scan.name} is meant (0008,1160)")
        return 0
    check_frame(number - 1, scan.shape)
    return int(number) - 1


def _check_geometry(source: Dataset, group: Dataset, scan: Scan) -> None:
    """Refuse a mask that was turned or moved against its image, though it has the same size."""
    preserved = source.get("SpatialLocationsPreserved")
    fits = preserved in (None, "", "YES")
    if fits and not preserved:
        header = _header(scan)
        for keyword, (sequence, tolerance) in _GEOMETRY.items():
            own = next((item.get(keyword) for item in group.get(sequence) or ()), None)
            if own and header.get(keyword):
                fits &= np.allclose(own, header.get(keyword), rtol=0, atol=tolerance)
    if not fits:
        raise ValueError(
            f"its pixels do not lie on those of {scan.name}; export it with that image's geometry"
        )


def _masks_in(
    content: hd.seg.Segmentation, index: int, group: Dataset
) -> Iterator[tuple[int, Mask]]:
    pixels = content.get_stored_frame(index, as_index=True)
    if content.SegmentationType == "LABELMAP":
        for number in content.segment_numbers:
            yield number, pixels == number
    else:
        number = group.SegmentIdentificationSequence[0].ReferencedSegmentNumber
        yield number, pixels > content.get("MaximumFractionalValue", 1) / 2
