"""What both networks do alike at a site: cache slices, and score whole volumes."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace

import torch
from PIL import Image

from wardround.core.cache import Cache, method_key
from wardround.core.case_scores import scores_of_cases
from wardround.core.progress import Progress
from wardround.core.task import Json, Learner, Scores, Split
from wardround.imaging.volumes.geometry import Voxels
from wardround.tasks.synthesize.anatomy import LEAST_SPREAD, descriptor_of
from wardround.tasks.synthesize.data import SynthesizeData
from wardround.tasks.synthesize.metrics import MEASURES, score_case
from wardround.tasks.synthesize.pictures import overview
from wardround.tasks.synthesize.review import SynthesizeReview
from wardround.tasks.synthesize.scans import ConeBeamScan, Reference
from wardround.tasks.synthesize.slices import Slice, SliceStore

# Results are kept for the review page up to 80 MB. Those of further cases are made anew.
_KEPT_VOXELS = 10_000_000


@dataclass(frozen=True)
class Synthetic:
    """On the scan's grid."""

    hu: Voxels
    #: The absolute error that the model expects of each voxel, in HU.
    uncertainty: Voxels | None = None


@dataclass(frozen=True)
class PreparedSlices:
    data: SynthesizeData
    slices: SliceStore


class SynthesisLearner(Learner[SynthesizeData, PreparedSlices]):
    #: All that the cached slices depend on, beside the case.
    preprocessing: object

    @abstractmethod
    def slices(self, scan: ConeBeamScan, reference: Reference) -> Iterable[tuple[Slice, int]]:
        """A pair's training slices, each with its weight."""

    @abstractmethod
    def synthesize(self, scan: ConeBeamScan) -> Synthetic: ...

    def prepare(self, data: SynthesizeData, cache: Cache, progress: Progress) -> PreparedSlices:
        method = method_key("synthesize", self.preprocessing)
        store = SliceStore(
            data.of("train"), lambda c: self.slices(*c.read()), method, cache, progress
        )
        return PreparedSlices(data, store)

    def score(
        self, prepared: PreparedSlices, split: Split, calibration: Json, min_patients: int
    ) -> Scores:
        cases, rows, descriptors = prepared.data.of(split), [], []

        kept: dict[int, Synthetic] = {}
        voxels = 0

        def picture_of(index: int) -> Image.Image:
            scan, reference = cases[index].read(deformable=prepared.data.deformable)
            made = kept.get(index) or self.synthesize(scan)
            return overview(scan, made.hu, made.uncertainty, reference, "")

        for index, case in enumerate(cases):
            scan, reference = case.read(deformable=prepared.data.deformable)
            made = self.synthesize(scan)
            if (voxels := voxels + made.hu.size) <= _KEPT_VOXELS:
                kept[index] = made
            figures = score_case(made.hu, made.uncertainty, scan, reference)
            rows.append({"case": case.files.name, "patient": case.patient} | figures)
            descriptors.append(descriptor_of(scan))
        scores = scores_of_cases(rows, MEASURES, min_patients)
        scores = replace(
            scores, review=SynthesizeReview(rows, MEASURES, picture_of, scores.metrics)
        )
        patients = prepared.data.patients(split)
        return scores.with_familiarity(torch.cat(descriptors), patients, calibration, LEAST_SPREAD)
