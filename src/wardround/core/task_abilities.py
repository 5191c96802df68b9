"""What only some tasks can do. To have an ability, define its method: no subclassing is needed."""

from collections.abc import Collection, Iterable, Mapping, Set
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from torch import Tensor

from wardround.core.faults import Agreement, Fault
from wardround.core.portable import Portable
from wardround.core.privacy.dp_sgd import NoisySum
from wardround.core.progress import Progress
from wardround.core.results_folder import Footprint
from wardround.core.study.size import StudySize
from wardround.core.task import Json, Learner, Predictions, Scores, Split, Survey


@runtime_checkable
class SizingTask[OptionsT = Any](Protocol):
    def sized_for(self, options: OptionsT, size: StudySize) -> Json:
        """Return the `default` recipe's values for a study of this size, in a study file's shape.

        Such as {"federation": {"rounds": 60, "local_steps": 10}, "detect": {"width": 64}}. A value
        that the user has set still wins. Give the same keys at every size, since those of the
        task's table are what a model in `start_from` hands down. Give none that `read_site` uses
        or that names an encoder: both are settled by then. Every site works the values out again,
        so they may depend on nothing but the arguments.
        """


@runtime_checkable
class PredictingTask[LearnerT: Learner = Any, OptionsT = Any](Protocol):
    def predict(
        self,
        learner: LearnerT,
        calibration: Json,
        source: Path,
        out: Path,
        options: OptionsT,
        progress: Progress,
    ) -> Predictions:
        """Run the model on the file or folder `source`, and write the results into `out`."""


@runtime_checkable
class TaskWithFootprint(Protocol):
    def footprint(self, source: Path) -> Footprint:
        """List what `predict` will read and write, so that `out` may hold other files too."""


@runtime_checkable
class ExportingTask[LearnerT: Learner = Any](Protocol):
    def export(self, learner: LearnerT, calibration: Json) -> Portable:
        """Describe the model for ONNX. The learner is on the CPU, in fp32."""


@runtime_checkable
class TaskWithPhantoms(Protocol):
    def write_phantoms(self, folder: Path) -> Path:
        """Generate the demo's data in `folder`, and return an input for `predict`."""


@runtime_checkable
class TaskWithPrivacyRules[OptionsT = Any](Protocol):
    def privacy_faults(self, options: OptionsT) -> Iterable[str]:
        """Say why these options cannot be combined with privacy.epsilon."""


@dataclass(frozen=True)
class OptionalParts:
    """The parts that only sites with a certain kind of data train."""

    #: That kind of data, such as "reports".
    need: str
    #: For each part's key, what it does, in words for a data protection officer.
    meanings: Mapping[str, str]


@runtime_checkable
class TaskWithOptionalParts[OptionsT = Any, SiteT = Any, DataT = Any](Protocol):
    """Lets the data protection sheet foresee what `untrained_parts` will say."""

    def optional_parts(self, options: OptionsT) -> OptionalParts: ...

    def trains_optional_parts(
        self, site: SiteT, data: DataT | None, min_patients: int
    ) -> bool | None:
        """None if only the site's data can tell, and it is not at hand."""


@runtime_checkable
class SurveyedData(Protocol):
    def survey(self) -> Survey: ...


@runtime_checkable
class SummingLearner[PreparedT = Any](Protocol):
    def sums(self, prepared: PreparedT, min_patients: int) -> dict[str, Tensor]:
        """Sum something over the training cases, such as features. Too few patients give zeros."""


@runtime_checkable
class PrivatelySummingLearner[PreparedT = Any](Protocol):
    def private_sums(
        self, prepared: PreparedT, min_patients: int, noisy_sum: NoisySum
    ) -> dict[str, Tensor]:
        """Replace `sums` when privacy.epsilon is set. Use the data only through `noisy_sum`."""


@runtime_checkable
class LearnerUsingTotals(Protocol):
    def start_from(self, totals: Mapping[str, Tensor]) -> None:
        """Set the model up for round 1, from the totals of all training sites' `sums`."""


@runtime_checkable
class LearnerSkippingParts[PreparedT = Any](Protocol):
    def untrained_parts(self, prepared: PreparedT, min_patients: int) -> Collection[str]:
        """The parts that this site's data never changes, such as a text part without reports."""


@runtime_checkable
class LearnerSkippingOutputs[PreparedT = Any](Protocol):
    def trained_outputs(self, prepared: PreparedT) -> Collection[str]:
        """The labels or classes that this site trains, if not all sites label the same ones."""


@runtime_checkable
class CommissioningLearner[PreparedT = Any](Protocol):
    def commission(
        self,
        prepared: PreparedT,
        split: Split,
        scores: Scores,
        min_patients: int,
        model_sha256: str,
        progress: Progress,
    ) -> Scores:
        """Add slow checks to the final model's `scores`, and a report that stays at the site.

        It is called by `evaluate` and after a study's test, and never in validation.
        """


@runtime_checkable
class SelfCheckingData(Protocol):
    def fault(self) -> Fault | None:
        """A mistake that runs through the site's data, and shows without any model."""


@runtime_checkable
class AuditingLearner[PreparedT = Any](Protocol):
    def audit(self, prepared: PreparedT, outputs: Collection[str]) -> Agreement | None:
        """Compare a sample of the training cases with the model's answers. None if it cannot.

        `outputs` are those of the sites' `trained_outputs` that most sites have.
        """


@runtime_checkable
class ReviewByClass(Protocol):
    def class_patients(self) -> Mapping[str, Set[str]]:
        """Return the patients who have each class. The site decides which counts may leave it."""
