"""What both networks do alike at a site: cache slices, and score whole volumes."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from PIL import Image
from torch import Tensor

from wardround.core.cache import Cache, method_key
from wardround.core.progress import Progress
from wardround.core.task import Json, Scores, Split
from wardround.imaging.volumes.geometry import Voxels
from wardround.tasks.synthesize.data import Case, SynthesizeData
from wardround.tasks.synthesize.metrics import score_case, score_site
from wardround.tasks.synthesize.pictures import overview
from wardround.tasks.synthesize.review import SynthesizeReview
from wardround.tasks.synthesize.scans import Reference, Scan
from wardround.tasks.synthesize.slices import Slice, SliceStore


@dataclass(frozen=True)
class Synthetic:
    """On the scan's grid."""

    hu: Voxels
    #: The absolute error that the model expects of each voxel, in HU.
    uncertainty: Voxels | None = None


@dataclass(frozen=True)
class Prepared:
    data: SynthesizeData
    slices: SliceStore


class SynthesisLearner(ABC):
    #: All that the cached slices depend on, beside the case.
    preprocessing: object

    @abstractmethod
    def slices(self, scan: Scan, reference: Reference) -> Iterable[tuple[Slice, int]]:
        """A pair's training slices, each with its weight."""

    @abstractmethod
    def synthesize(self, scan: Scan) -> Synthetic: ...

    def prepare(self, data: SynthesizeData, cache: Cache, progress: Progress) -> Prepared:
        store = SliceStore(cache, method_key("synthesize", self.preprocessing))
        with progress.bar("Preparing volumes", len(data.of("train"))) as advance:
            for case in data.of("train"):
                if not store.holds(case.key):
                    store.write(case.key, self.slices(*case.read()))
                store.include(case.key)
                advance(1)
        return Prepared(data, store)

    def sums(self, prepared: Prepared, min_patients: int) -> dict[str, Tensor]:
        return {}

    def start_from(self, totals: Mapping[str, Tensor]) -> None:  # noqa: B027
        """Neither network needs statistics of the data."""

    def score(
        self, prepared: Prepared, split: Split, calibration: Json, min_patients: int
    ) -> Scores:
        cases, rows = prepared.data.of(split), []

        def run(case: Case) -> tuple[Scan, Reference, Synthetic]:
            scan, reference = case.read(deformable=prepared.data.deformable)
            return scan, reference, self.synthesize(scan)

        def picture_of(index: int) -> Image.Image:
            """Made anew, since volumes are too large to keep."""
            scan, reference, made = run(cases[index])
            return overview(scan, made.hu, made.uncertainty, reference, "")

        for case in cases:
            scan, reference, made = run(case)
            figures = score_case(made.hu, made.uncertainty, scan, reference)
            rows.append({"case": case.files.name, "patient": case.patient} | figures)
        scores = score_site(rows, min_patients)
        return replace(scores, review=SynthesizeReview(scores, picture_of))
