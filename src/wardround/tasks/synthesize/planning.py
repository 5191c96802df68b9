"""Write what `predict` takes from the plan: its structures, and the body that the scan lacks.

The completed scan is a file of its own, so that `sct.mha` can always be scored against the CT.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from wardround.core.errors import InputError, some_of
from wardround.core.files import make_folder
from wardround.core.progress import Progress
from wardround.core.task import Json
from wardround.imaging.drawing import write_png
from wardround.imaging.volumes.body import measured_region
from wardround.imaging.volumes.completion import Completed, complete
from wardround.imaging.volumes.contours import index_to_patient, outlines_of
from wardround.imaging.volumes.files import write_mha
from wardround.imaging.volumes.geometry import as_stored, like, same_grid, voxels_of
from wardround.imaging.volumes.spatial_registration import write_registration
from wardround.imaging.volumes.structure_writing import moved_onto, write_structures
from wardround.imaging.volumes.structures import Structure, StructureSet, read_structure_set
from wardround.imaging.volumes.synthetic_series import WrittenSeries, write_series
from wardround.tasks.synthesize.layout import FROM_CT, SYNTHETIC
from wardround.tasks.synthesize.planning_picture import planning_picture
from wardround.tasks.synthesize.scans import GOOD_LIKENESS, ConeBeamScan, Reference, ct_in_hu
from wardround.tasks.synthesize.structure_sets import StructureFile

_COMPLETED, _STRUCTURES = "sct-completed", "sct-structures"
_REGISTRATION, _PICTURE = "sct-registration.dcm", "sct-planning.png"
#: The files and folders that `Planning` may write in a case's folder.
PLANNING_WRITES = (_COMPLETED, _STRUCTURES, _REGISTRATION, _PICTURE)

_FILLED_IN = "Beyond the field of view, the voxels are the planning CT's."
_STILL_CUT = "The planning CT ends too soon as well, so the completed scan lacks part of the body."
_MARK_COLOUR = (60, 140, 255)


@dataclass(frozen=True)
class _Placed:
    file: StructureFile
    content: StructureSet
    #: From the scan's frame to the structures'. None if that is the same frame.
    rigid: sitk.Transform | None
    #: Its entry in `cases.json`.
    record: Json


class Planning:
    """Writes one case's files. `likeness` is how well its CT fits, or None if it has none."""

    def __init__(
        self,
        scan: ConeBeamScan,
        ct: Reference | None,
        likeness: float | None,
        folder: Path,
        model: str,
        progress: Progress,
    ) -> None:
        self._scan, self._ct, self._likeness = scan, ct, likeness
        self._folder, self._model, self._progress = folder, model, progress
        self._fits = likeness is not None and likeness >= GOOD_LIKENESS

    def write(
        self,
        synthetic: sitk.Image,
        series: WrittenSeries | None,
        files: Sequence[StructureFile],
        caveats: Sequence[str],
    ) -> Json:
        """Write the files, and return what `cases.json` says of them."""
        if self._ct and not self._fits:
            self._progress.warn(
                "The planning CT fits the scan poorly, so nothing is taken from it. See the "
                "overview. If both are of one patient, register them in your planning system."
            )
        records: list[Json] = [{"file": file.path.name, "written": None} for file in files]
        pairs = zip(files, records, strict=True)
        placed = [found for pair in pairs if (found := self._place(*pair))]
        drawn = self._write_beside(series, self._folder, placed, []) if series else []
        if completed := self._completed(synthetic):
            if completed.still_cut_off:
                self._progress.warn(_STILL_CUT)
                caveats = [*caveats, _STILL_CUT]
            drawn = self._write_completed(completed, series, placed, caveats)
        for found in placed:
            if names := found.record["cut_off"]:
                self._progress.warn(
                    f"Structures of {found.file.path.name} that reach beyond the cone-beam scan, "
                    f"and end there unless it is completed: {some_of(names)}."
                )
        if completed or any(structure.outlines for structure in drawn):
            footer = "\n".join([*caveats, *["Blue is from the planning CT."] * bool(completed)])
            picture = planning_picture(self._scan, synthetic, completed, drawn, footer)
            write_png(self._folder / _PICTURE, picture)
        return {
            "ct_likeness": self._likeness and round(self._likeness, 2),
            "completed_cm3": completed and round(completed.tissue_cm3),
            "structure_sets": records,
        }

    def _place(self, file: StructureFile, record: Json) -> _Placed | None:
        try:
            content = read_structure_set(file.path)
            return _Placed(file, content, self._transform_to(file), record)
        except InputError as error:
            record["reason"] = str(error)
            self._progress.warn(f"A structure set is not carried over. {error}")
            return None

    def _transform_to(self, file: StructureFile) -> sitk.Transform | None:
        scan, ct = self._scan.stored, self._ct
        if not scan.headers:
            raise InputError(
                f"{file.path} needs a DICOM series to refer to. Give the cone-beam scan as DICOM."
            )
        if file.is_of_another_patient(scan):
            raise InputError(f"{file.path} and {scan.path} differ in PatientID.")
        # A series is the better evidence, since anonymisers often garble the frames.
        if file.names_series_of(scan):
            return None
        if self._likeness is not None and not self._fits:
            raise InputError(f"{file.path} cannot be placed, as the planning CT does not fit.")
        if ct and file.fits_on(ct.stored):
            return ct.rigid
        if file.shares_frame_with(scan):
            return None
        raise InputError(
            f"{file.path} was drawn on neither the cone-beam scan nor the case's planning CT. Put "
            "the DICOM series that it was drawn on in CASE/ct/, and the scan in CASE/cbct/."
        )

    def _completed(self, synthetic: sitk.Image) -> Completed | None:
        if self._ct is None or not self._fits:
            return None
        measured, ct = measured_region(self._scan.hu, self._scan.spacing), ct_in_hu(self._ct.stored)
        if measured.all() and same_grid(ct, self._scan.image):
            return None
        stored = voxels_of(as_stored(measured.astype(np.uint8), synthetic)) > 0
        try:
            return complete(synthetic, stored, ct, self._ct.rigid)
        except InputError as error:
            self._progress.warn(f"The scan is not completed from the planning CT. {error}")
            return None

    def _write_completed(
        self,
        completed: Completed,
        plain: WrittenSeries | None,
        placed: Sequence[_Placed],
        caveats: Sequence[str],
    ) -> list[Structure]:
        folder, image = make_folder(self._folder / _COMPLETED, private=True), completed.image
        write_mha(folder / f"{SYNTHETIC}.mha", image)
        write_mha(folder / f"{FROM_CT}.mha", like(completed.from_ct.view(np.uint8), image))
        self._progress.say(f"A copy that is completed from the planning CT is in {folder}.")
        if plain is None:
            return []
        comment = " ".join([*caveats, _FILLED_IN])
        series = write_series(
            folder / SYNTHETIC, image, plain.source, None, comment, self._model, completed=True
        )
        outlines = outlines_of(completed.from_ct, index_to_patient(image))
        mark = Structure("From planning CT", "", outlines, [], _MARK_COLOUR)
        if not placed:
            path = folder / _STRUCTURES / "rtstruct-1.dcm"
            write_structures(path, [mark], series, _FILLED_IN, self._model)
        return self._write_beside(series, folder, placed, [mark])

    def _write_beside(
        self, series: WrittenSeries, folder: Path, placed: Sequence[_Placed], marks: list[Structure]
    ) -> list[Structure]:
        """Write the registration and the structure sets for a series. Return the structures."""
        if (ct := self._ct) and self._fits and ct.rigid and ct.stored.tag("FrameOfReferenceUID"):
            write_registration(
                folder / _REGISTRATION, ct.rigid, series, ct.stored.headers, self._model
            )
        drawn = []
        for number, found in enumerate(placed, 1):
            structures, cut_off = moved_onto(found.content, series.image, found.rigid)
            how = "by rigid registration" if found.rigid else "within one frame of reference"
            origin = f"Carried over {how}. Not adapted to the day's anatomy."
            name = f"{_STRUCTURES}/rtstruct-{number}.dcm"
            write_structures(folder / name, [*structures, *marks], series, origin, self._model)
            found.record["written"] = name
            found.record["cut_off_when_completed" if marks else "cut_off"] = cut_off
            drawn += structures
        return drawn
