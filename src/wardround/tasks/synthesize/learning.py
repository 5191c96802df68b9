"""The base of both learners: it caches training slices, and scores whole volumes."""

from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

import torch
from PIL import Image

from wardround.core.cache import Cache, method_key
from wardround.core.case_scores import scores_of_cases
from wardround.core.progress import Progress
from wardround.core.task import Json, Learner, Metrics, Scores, Split
from wardround.imaging.volumes.geometry import Voxels
from wardround.tasks.synthesize.anatomy import LEAST_SPREAD, descriptor_of
from wardround.tasks.synthesize.data import SynthesizeData
from wardround.tasks.synthesize.metrics import MEASURES, score_baselines, score_case
from wardround.tasks.synthesize.pictures import overview
from wardround.tasks.synthesize.review import SynthesizeReview
from wardround.tasks.synthesize.scans import ConeBeamScan, Reference
from wardround.tasks.synthesize.slices import Slice, SliceStore

# Up to 80 MB of results are kept for the review page and the dose. Others are synthesized again.
_KEPT_VOXELS = 10_000_000


@dataclass(frozen=True)
class Synthetic:
    """A synthetic CT on the cone-beam scan's grid."""

    hu: Voxels
    #: The absolute error that the model expects of each voxel, in HU.
    uncertainty: Voxels | None = None


@dataclass(frozen=True)
class PreparedSlices:
    data: SynthesizeData
    slices: SliceStore
    #: Each scored case's baselines, by its key. They are the same in every round.
    baselines: dict[str, Metrics] = field(default_factory=dict)
    #: For the dose: the results that `score` has just made, by each case's number in the split.
    just_scored: dict[Split, dict[int, Synthetic]] = field(default_factory=dict)


class SynthesisLearner(Learner[SynthesizeData, PreparedSlices]):
    #: Every setting that the cached slices depend on. It is part of their key.
    preprocessing: object

    @abstractmethod
    def slices(self, scan: ConeBeamScan, reference: Reference) -> Iterable[tuple[Slice, int]]:
        """Yield a pair's training slices, each with its sampling weight."""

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
            result = kept.get(index) or self.synthesize(scan)
            return overview(scan, result.hu, result.uncertainty, reference, "")

        for index, case in enumerate(cases):
            scan, reference = case.read(deformable=prepared.data.deformable)
            result = self.synthesize(scan)
            if (voxels := voxels + result.hu.size) <= _KEPT_VOXELS:
                kept[index] = result
            if case.key not in prepared.baselines:
                prepared.baselines[case.key] = score_baselines(scan, reference)
            baselines = prepared.baselines[case.key]
            figures = score_case(result.hu, result.uncertainty, scan, reference, baselines)
            rows.append({"case": case.name, "patient": case.patient} | figures)
            descriptors.append(descriptor_of(scan))
        scores = scores_of_cases(rows, MEASURES, min_patients)
        review = SynthesizeReview(rows, MEASURES, picture_of, scores.metrics)
        scores = replace(scores, review=review)
        if prepared.data.dose_curves is not None:
            prepared.just_scored[split] = kept
        patients = prepared.data.patients(split)
        return scores.with_familiarity(torch.cat(descriptors), patients, calibration, LEAST_SPREAD)

    def commission(
        self,
        prepared: PreparedSlices,
        split: Split,
        scores: Scores,
        min_patients: int,
        model_sha256: str,
        progress: Progress,
    ) -> Scores:
        if prepared.data.dose_curves is None:
            return scores
        # Imported here, since it needs the `dose` extra.
        from wardround.tasks.synthesize.dose.scoring import with_doses

        kept = prepared.just_scored.pop(split, {})

        def result_of(index: int, scan: ConeBeamScan) -> Synthetic:
            return kept.get(index) or self.synthesize(scan)

        return with_doses(
            scores, result_of, prepared.data, split, min_patients, model_sha256, progress
        )
