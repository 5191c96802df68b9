"""Find the RT Structure Sets among the input of `predict`, and tell which case each belongs to."""

import os
import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from pydicom import DataElement, Dataset, uid
from pydicom.filereader import read_partial
from pydicom.tag import Tag

from wardround.imaging.images import is_dicom, list_files
from wardround.imaging.volumes.files import volume_stem
from wardround.imaging.volumes.geometry import Volume
from wardround.imaging.volumes.structures import frames_of
from wardround.imaging.volumes.synthetic_series import MANUFACTURER
from wardround.tasks.synthesize.layout import CaseFiles
from wardround.tasks.synthesize.scans import ConeBeamScan, Reference


@dataclass(frozen=True)
class StructureFile:
    """A structure set's path, and what it says about the scan that it was drawn on."""

    path: Path
    patient: str = ""
    series: frozenset[str] = frozenset()
    frames: frozenset[str] = frozenset()

    def names_series_of(self, volume: Volume) -> bool:
        return volume.tag("SeriesInstanceUID") in self.series

    def shares_frame_with(self, volume: Volume) -> bool:
        return volume.tag("FrameOfReferenceUID") in self.frames

    def fits_on(self, volume: Volume) -> bool:
        """Whether its contours are in the volume's frame, by its series or its frame's UID."""
        return self.names_series_of(volume) or self.shares_frame_with(volume)

    def is_of_another_patient(self, volume: Volume) -> bool:
        return len({self.patient, volume.tag("PatientID").casefold()} - {""}) > 1


class StructureSets:
    def __init__(self, source: Path) -> None:
        source = Path(os.path.abspath(source))  # noqa: PTH100, as `find_cases` names paths so
        self._found = [found for path in _files_around(source) if (found := _as_set(path))]
        #: Those that no case has claimed so far.
        self.unclaimed = [found.path for found in self._found]

    def beside(self, case: CaseFiles) -> list[Path]:
        """Return those in the case's folder, or in the series' own if it has no such folder."""
        home = case.cbct.parent if _is_in_case_folder(case.cbct) else case.cbct
        return [found.path for found in self._found if found.path.is_relative_to(home)]

    def claim(
        self, case: CaseFiles, scan: ConeBeamScan, ct: Reference | None
    ) -> list[StructureFile]:
        """Return those beside the case, and those elsewhere that were drawn on one of its scans."""
        volumes, beside = [scan.stored, *([ct.stored] if ct else [])], self.beside(case)

        def belongs(found: StructureFile) -> bool:
            # Among several series in one folder, a set's place says nothing.
            if found.path in beside and not case.slices:
                return True
            is_above = case.cbct.is_relative_to(found.path.parent)
            return not found.is_of_another_patient(scan.stored) and any(
                found.names_series_of(volume) or (is_above and found.shares_frame_with(volume))
                for volume in volumes
            )

        claimed = list(filter(belongs, self._found))
        paths = {found.path for found in claimed}
        self.unclaimed = [path for path in self.unclaimed if path not in paths]
        return claimed


def _is_in_case_folder(scan: Path) -> bool:
    return (volume_stem(scan.name) or scan.name).casefold() in ("cbct", "cbct.dcm")


def _files_around(source: Path) -> Iterable[Path]:
    """List the input and, if that is one scan, the files next to it and in its case's folders."""
    files = set(list_files(source).values()) if source.is_dir() else set()
    if _is_in_case_folder(source):
        files.update(source.parent.glob("[!.]*/[!.]*"))
    if _is_in_case_folder(source) or source.is_file():
        files.update(source.parent.glob("[!.]*"))
    return sorted(path for path in files if path.is_file())


def _as_set(path: Path) -> StructureFile | None:
    """Read no further than needed. Our own results, which may lie among the input, give None."""
    named_as_one = path.name.casefold().startswith(("rs.", "rs_", "rtss", "rtstruct"))
    try:
        if not is_dicom(path):
            return None
        # pydicom's warnings quote values, which may be a patient's.
        with warnings.catch_warnings(action="ignore"):
            if _start(path, "SOPClassUID").SOPClassUID != uid.RTStructureSetStorage:
                return None
            named_as_one = True
            header = _start(path, "StructureSetROISequence")
            if header.get("Manufacturer") == MANUFACTURER:
                return None
            series = {str(e.value) for e in _references(header) if e.keyword == "SeriesInstanceUID"}
            patient = str(header.get("PatientID") or "").strip().casefold()
            return StructureFile(path, patient, frozenset(series), frozenset(frames_of(header)))
    except Exception:  # it is damaged, which reading it whole will say
        return StructureFile(path) if named_as_one else None


def _start(path: Path, last: str) -> Dataset:
    end = Tag(last)
    with path.open("rb") as file:
        return read_partial(file, lambda tag, *_: tag > end, force=True)


def _references(header: Dataset) -> Iterable[DataElement]:
    for frame in header.get("ReferencedFrameOfReferenceSequence") or ():
        yield from (element for element in frame.iterall() if element.value)
