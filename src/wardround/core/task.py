"""The interface that every task implements. Optional methods are in `task_abilities.py`."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, Self, cast

from PIL import Image
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

from wardround.core.cache import Cache
from wardround.core.cases import pooled_cases
from wardround.core.cases.splits import Split as Split
from wardround.core.commissioning import Commissioning
from wardround.core.errors import InputError
from wardround.core.examples import Examples
from wardround.core.familiarity import Familiarity, evidence_of, fit_familiarity, is_unfamiliar
from wardround.core.figures import Measure, Plot
from wardround.core.progress import Progress
from wardround.core.runtime import Runtime
from wardround.core.statistics.intervals import Array
from wardround.core.study import Section, Site
from wardround.core.work import LocalWork

Json = dict[str, Any]
Metrics = dict[str, float | None]
Sharing = Literal["frozen", "shared", "local"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")


class Review(Protocol):
    """Intervals, plots and pictures for test scores. Cases are in `SiteData.patients` order."""

    def resample(self, counts: Array) -> Mapping[str, Array]:
        """Compute each metric that gets an interval in each draw. `counts[draw, case]` weighs."""

    def decisive_patients(self) -> int | None:
        """How many patients decide the judged metrics, as with a rare finding. None means all."""

    def plots(self) -> Sequence[Plot]:
        """Return the curves for the coordinator's report. They are withheld when the scores are."""

    def errors(self) -> Sequence[float]:
        """Return each case's error, where higher is worse, or NaN if it is undefined."""

    def draw(self, index: int) -> Tile:
        """Draw a case with the model's prediction, for the review page that stays at the site."""


@dataclass(frozen=True)
class Scores:
    """How a model did on one split. Its metrics, merit and evidence leave the site."""

    #: A name with a slash, such as "auc/Edema", is a subgroup's figure. It leaves the site only if
    #: it is a `SubgroupFigure` of at least `min_patients` patients.
    metrics: Metrics
    #: Higher is better. The round with the best mean over sites becomes the model.
    merit: float | None = None
    #: What `Task.calibrate` needs, summed over patients.
    evidence: Json = field(default_factory=dict)
    #: A row for each case, for the site's own operator.
    by_case: Sequence[Json] = ()
    #: Without one, reports have no intervals, plots or pictures.
    review: Review | None = None
    #: What `CommissioningLearner.commission` adds.
    commissioning: Commissioning | None = None
    #: The bootstrap's draws, kept so that the site's page and its reply need only one bootstrap.
    draws: dict[str, Array] = field(default_factory=dict, init=False, repr=False, compare=False)

    def with_familiarity(
        self,
        descriptors: Tensor,
        patients: Sequence[str],
        calibration: Json,
        least_spread: float = 1e-6,
    ) -> Self:
        """Add what is needed to flag unfamiliar inputs. `descriptors` has a row for each case."""
        metrics, familiarity = dict(self.metrics), Familiarity(calibration)
        if familiarity.known and any(value is not None for value in metrics.values()):
            flagged = is_unfamiliar(familiarity.distances(descriptors))
            metrics["unfamiliar"] = float(flagged.double().mean())
        evidence = self.evidence | evidence_of(descriptors, patients, least_spread)
        return replace(self, metrics=metrics, evidence=evidence)


@dataclass(frozen=True)
class Trained:
    """What a site did in one round."""

    #: For each part, how many examples trained it. A part at 0 is left out of the average.
    examples: Mapping[str, int]
    #: The mean over the site's examples, if the task measures one. Fed-UQ-Avg weights by it.
    uncertainty: float | None = None


@dataclass(frozen=True)
class Predictions:
    """What `predict` wrote, and the inputs that it could not read."""

    file: Path
    inputs: int
    results: list[Json]
    problems: list[str]
    #: For each clip and label, a dict of "file", "label", and the best "frame" with its "score".
    best_frames: list[Json] = field(default_factory=list)
    #: Each input's distance from the training data, if the task measures it. NaN means unknown.
    distances: Mapping[str, float] = field(default_factory=dict)
    #: The inputs that could not be read. Once fixed, they can be predicted into the same folder.
    failed: Collection[str] = ()
    #: The inputs that were read, and in which nothing was found.
    without_result: Sequence[str] = ()
    #: For each clip with a result, the one frame that shows its structures best.
    best_planes: Mapping[str, int] = field(default_factory=dict)

    @property
    def unfamiliar(self) -> list[str]:
        """The inputs that are unlike the training data."""
        return [name for name, distance in self.distances.items() if is_unfamiliar(distance)]


@dataclass(frozen=True)
class Description:
    """What a model card says of the task, in Markdown."""

    purpose: str
    #: What was chosen on validation data.
    calibration: Sequence[str] = ()
    limits: Sequence[str] = ()


class Box(NamedTuple):
    """A labelled rectangle on a picture, with its corners as fractions of the picture's size."""

    label: str
    x0: float
    y0: float
    x1: float
    y1: float


@dataclass(frozen=True)
class Tile:
    """One case on a contact sheet. The picture may have any size, and keeps its aspect."""

    picture: Image.Image
    caption: str
    boxes: Sequence[Box] = ()


@dataclass(frozen=True)
class Survey:
    """What `check` shows of a site, beside its patients and cases. It stays at the site."""

    #: For each class that the site labels, how many cases of each split have it.
    labels: Mapping[str, Mapping[Split, int]] = field(default_factory=dict)
    #: The classes that the study asks for, and the site does not label.
    lacking: Sequence[str] = ()
    #: Those of `labels` that no training case has an answer for.
    untrained: Collection[str] = field(default=(), kw_only=True)
    #: Under a heading such as "Size in pixels", how many cases have each value.
    facts: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    #: Each case's content hash, name and split, to find scans that two sites both hold.
    contents: Iterable[tuple[str, str, Split]] = ()
    #: The pictures for the contact sheet. Use a generator, so that only `check` draws them.
    tiles: Iterable[Tile] = ()


class SiteData(Protocol):
    """One site's checked cases. It never leaves the site."""

    @property
    def fingerprint(self) -> str:
        """A hash that changes whenever a case, a label or a split changes."""

    @property
    def notes(self) -> Sequence[str]:
        """What the site's operator should know. It may name files."""

    def patients(self, split: Split) -> Sequence[str]:
        """Return the patient of each case in the split."""

    def summary(self, min_patients: int) -> Json:
        """Return names, sums and counts for `Task.plan`. Omit any of fewer than `min_patients`."""


class Learner[DataT = Any, PreparedT = DataT](ABC):
    """A model, with how it is trained and scored at one site.

    All sites of a process share one learner, so it must keep no site's state between calls. An
    error that it raises fails the site's round. Only the site's log shows the message. Example:

        class LineLearner(Learner):
            def __init__(self):
                self.model = nn.ModuleDict({"line": nn.Linear(2, 1)})

            def loss(self, cases):
                return sum((self.model.line(c.tensors[0]) - c.tensors[1]).abs() for c in cases)

            def train(self, data, optimisers, work):
                cases = data.of("train")
                for batch in work.batches(len(cases), batch_size=8):
                    work.step(optimisers.values(), self.loss, [cases[n] for n in batch])
                return Trained({"line": work.examples})

            def score(self, data, split, calibration, min_patients):
                rows = [
                    {"case": case.name, "patient": case.patient, "error": float(self.loss([case]))}
                    for case in data.of(split)
                ]
                return scores_of_cases(rows, LineTask.metrics, min_patients)
    """

    #: Each of its children is a part, which is shared, kept local or frozen as a whole.
    model: nn.Module

    @cached_property
    def parts(self) -> Mapping[str, Sharing]:
        return {name: "shared" for name, _ in self.model.named_children()}

    def optimisers(self) -> Mapping[str, Optimizer]:
        """Make new optimisers. The site restores their state before a round, and saves it after."""
        return {"all": AdamW([{"params": self.model.parameters(), "peak": 3e-3}])}

    def prepare(self, data: DataT, cache: Cache, progress: Progress) -> PreparedT:
        """Precompute what all rounds need, such as features, to pass to `train` and `score`."""
        return cast(PreparedT, data)

    @abstractmethod
    def train(
        self, prepared: PreparedT, optimisers: Mapping[str, Optimizer], work: LocalWork
    ) -> Trained:
        """Train for one round: take batches from `work`, and hand each loss to `work.step`."""

    @abstractmethod
    def score(
        self, prepared: PreparedT, split: Split, calibration: Json, min_patients: int
    ) -> Scores:
        """Score a split with the thresholds of `Task.calibrate`.

        The evidence and plots must omit any value computed from fewer than `min_patients` patients.
        """


class Task[OptionsT: Section = Any, SiteT: Site = Any, DataT: SiteData = Any](ABC):
    """One kind of study: how a site's folder is read, and which model learns from it.

    It needs `metrics`, `read_site` and `learner`, and an entry point in `wardround.tasks`. Methods
    are given the study's table under the task's name as `options`, and raise InputError for a
    problem that the user can fix. Example:

        class LineTask(Task):
            metrics = {"error": Measure("Error", lower_is_better=True, judged=True)}

            def read_site(self, options, site, progress):
                return Examples(read_my_cases(site.data))

            def learner(self, options, plan, runtime):
                return LineLearner()
    """

    #: The headline metrics, the main one first.
    metrics: Mapping[str, Measure]
    #: The metrics that reports also give for each class, from "METRIC/CLASS", the main one first.
    class_metrics: Mapping[str, Measure] = {}
    #: What reports call a class.
    class_noun = "class"
    #: If only some sites have an input, such as reports: the suffix of the metrics without it.
    common_suffix = ""
    #: The schemas of the task's table in a study file, each site's table, and `predict`'s options.
    options: type[Section] = Section
    site_options: type[Site] = Site
    predict_options: type[Section] = Section
    #: Defaults in the shape of a study file.
    recipes: Mapping[str, Json] = {"default": {}}
    #: Variants for `compare`, each as the dotted keys that it changes in a study.
    ablations: Mapping[str, Json] = {}
    #: The attributes of the options that `read_site` uses, or None if it may use any. `compare`
    #: reads the sites again only for a variant that differs in one of them.
    reading_options: Collection[str] | None = None
    #: Extra defaults when privacy.epsilon is set. None means the task cannot train privately.
    private_defaults: Json | None = None
    #: The option that lists the model's outputs, such as "labels". While it is unset, they are
    #: what the sites' summaries list under the same key, and the sites must agree on them.
    outputs_key: str | None = None
    #: Options that change what the weights mean but not their shapes. `start_from` must keep them.
    kept_options: Collection[str] = ()
    #: Whether `predict` takes CT volumes. Otherwise it takes images and clips.
    reads_volumes = False
    #: The DICOM modalities that its models are usually for. `listen` is wary of any other.
    modalities: Collection[str] = ()
    #: For the data protection sheet, in plain words: what a site's `summary` holds besides the
    #: outputs' names, and what the learner's `sums` hold.
    summary_holds = ""
    sums_hold = ""
    #: The name of its entry point, which `find_task` fills in.
    name = ""

    @abstractmethod
    def read_site(self, options: OptionsT, site: SiteT, progress: Progress) -> DataT:
        """Read and check a site's folder. All cases of an external site are test cases.

        Collect all problems in a `Problems`, and raise them together.
        """

    @abstractmethod
    def learner(self, options: OptionsT, plan: Json, runtime: Runtime) -> Learner:
        """Build the untrained model for a `plan`, on the `runtime`'s device."""

    def plan(self, options: OptionsT, summaries: Mapping[str, Json]) -> Json:
        """Decide what all sites must agree on, from the training sites' summaries."""
        return {}

    def calibrate(self, evidence: Sequence[Json]) -> Json:
        """Choose thresholds from the sites' validation evidence, which may be empty."""
        return fit_familiarity(evidence)

    def pool(self, sites: Sequence[DataT]) -> SiteData:
        """Join all sites' training and validation cases into one site's, for `compare`."""
        if len(pooled := [site for site in sites if isinstance(site, Examples)]) < len(sites):
            raise self.lacks("be compared with pooled training", "pool")
        return Examples(pooled_cases(pooled))

    def describe(self, options: OptionsT, plan: Json, calibration: Json) -> Description:
        """The task's part of the model card."""
        return Description(inspect.cleandoc(type(self).__doc__ or "Its task does not say."))

    def caution(self, calibration: Json, metrics: Metrics) -> str:
        """Return a sentence if a model with these test scores is not fit for use, else ""."""
        return ""

    def lacks(self, ability: str, member: str) -> InputError:
        return InputError(f"The task '{self.name}' cannot {ability}: it has no `{member}`.")
