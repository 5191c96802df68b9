"""What a task gives the federation core."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.resources import files
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, Self, runtime_checkable

from PIL import Image
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

from wardround.core.cache import Cache
from wardround.core.cases import pooled_cases
from wardround.core.cases.splits import Split as Split
from wardround.core.errors import InputError
from wardround.core.examples import Examples
from wardround.core.familiarity import LIMIT, Familiarity, evidence_of, fit_familiarity
from wardround.core.figures import Measure, Plot
from wardround.core.files import read_text
from wardround.core.portable import Portable
from wardround.core.privacy.dp_sgd import NoisySum
from wardround.core.progress import Progress
from wardround.core.results_folder import Footprint
from wardround.core.runtime import Runtime
from wardround.core.statistics.intervals import Array
from wardround.core.study import Section, Site
from wardround.core.work import LocalWork

Json = dict[str, Any]
Metrics = dict[str, float | None]
Sharing = Literal["frozen", "shared", "local"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")


class Review(Protocol):
    """A closer look at test scores. Cases are in the order of `SiteData.patients`."""

    def resample(self, counts: Array) -> Mapping[str, Array]:
        """Each judged metric in each draw. `counts` has a row for a draw, a column for a case."""

    def decisive_patients(self) -> int | None:
        """How many patients the judged metrics really rest on, if not on all."""

    def plots(self) -> Sequence[Plot]:
        """They leave the site, if the split has any score that does."""

    def errors(self) -> Sequence[float]:
        """How badly the model did on each case, or NaN."""

    def draw(self, index: int) -> Tile:
        """A case and the model's answer, for the site's own page."""


@dataclass(frozen=True)
class Scores:
    """How a model did on one split. All but `by_case` and `review` leaves the site."""

    metrics: Metrics
    #: Higher is better. The round with the best mean over sites becomes the model.
    merit: float | None = None
    #: What `Task.calibrate` needs, summed over patients.
    evidence: Json = field(default_factory=dict)
    #: A row for each case, for the site's own operator.
    by_case: Sequence[Json] = ()
    #: Without one, reports have no intervals, plots or pictures.
    review: Review | None = None

    def with_familiarity(
        self,
        descriptors: Tensor,
        patients: Sequence[str],
        calibration: Json,
        least_spread: float = 1e-6,
    ) -> Self:
        """Given a row of numbers that describes each case, the model learns what is familiar."""
        metrics, familiarity = dict(self.metrics), Familiarity(calibration)
        if familiarity.known and any(value is not None for value in metrics.values()):
            flagged = familiarity.distances(descriptors) > LIMIT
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
    #: For each clip and label: its "file", "label", and the best "frame" with its "score".
    best_frames: list[Json] = field(default_factory=list)
    #: Of each input from the training data, if the task measures it. NaN if the model cannot.
    distances: Mapping[str, float] = field(default_factory=dict)
    #: The inputs that got no result. Once mended, they may be run into the same folder.
    failed: Collection[str] = ()

    @property
    def unfamiliar(self) -> list[str]:
        """The inputs that are unlike the training data."""
        return [name for name, distance in self.distances.items() if distance > LIMIT]


@dataclass(frozen=True)
class Description:
    """What a model card says of the task, in Markdown."""

    purpose: str
    #: What was chosen on validation data.
    calibration: Sequence[str] = ()
    limits: Sequence[str] = ()


class Box(NamedTuple):
    """Corners as fractions of the displayed image."""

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
    #: Under a heading such as "Size in pixels", how many cases have each value.
    facts: Mapping[str, Mapping[str, int]] = field(default_factory=dict)
    #: A hash of the content, the name and the split of each case, to find one at two sites.
    contents: Iterable[tuple[str, str, Split]] = ()
    #: Give a generator: only `check` draws them.
    tiles: Iterable[Tile] = ()


@runtime_checkable
class Surveyed(Protocol):
    """`SiteData` may have this too."""

    def survey(self) -> Survey: ...


class SiteData(Protocol):
    """One site's checked cases. It never leaves the site."""

    @property
    def fingerprint(self) -> str:
        """Changes whenever a case, a label or a split does."""

    @property
    def notes(self) -> Sequence[str]:
        """What the site's operator should know. It may name files."""

    def patients(self, split: Split) -> Sequence[str]:
        """For each case of the split, its patient."""

    def summary(self, min_patients: int) -> Json:
        """What `Task.plan` needs: names, sums and counts, and no figure of too few patients."""


class Learner(ABC):
    """A model and how it learns. It keeps nothing of a site between calls: sites share it."""

    #: Its children are the parts.
    model: nn.Module

    @cached_property
    def parts(self) -> Mapping[str, Sharing]:
        return {name: "shared" for name, _ in self.model.named_children()}

    def optimisers(self) -> Mapping[str, Optimizer]:
        """New ones. The site restores and saves their state."""
        return {"all": AdamW([{"params": self.model.parameters(), "peak": 3e-3}])}

    def prepare(self, data: Any, cache: Cache, progress: Progress) -> Any:
        """Do once what every round would repeat. `train` and `score` are given the result."""
        return data

    def sums(self, prepared: Any, min_patients: int) -> dict[str, Tensor]:
        """Sums over the training cases, such as feature moments: zeros for too few patients."""
        return {}

    def private_sums(
        self, prepared: Any, min_patients: int, noisy_sum: NoisySum
    ) -> dict[str, Tensor]:
        """With privacy.epsilon, in place of `sums`. They may rest on `noisy_sum` alone."""
        return {}

    def start_from(self, totals: Mapping[str, Tensor]) -> None:  # noqa: B027
        """Set the model up for round 1, from the totals of all training sites' `sums`."""

    def untrained_parts(self, prepared: Any, min_patients: int) -> Collection[str]:
        """Those that this site's data will not change in any round, as for lack of reports."""
        return ()

    def trained_outputs(self, prepared: Any) -> Collection[str]:
        """The model's labels or classes that this site trains, if sites may differ in them."""
        return ()

    @abstractmethod
    def train(self, prepared: Any, optimisers: Mapping[str, Optimizer], work: LocalWork) -> Trained:
        """Draw batches from `work`, and hand each loss to `work.step`."""

    @abstractmethod
    def score(self, prepared: Any, split: Split, calibration: Json, min_patients: int) -> Scores:
        """A figure about a subgroup of fewer than `min_patients` patients must be None."""


class Task(ABC):
    """A task needs `metrics`, `read_site` and `learner`. All else has a default."""

    #: The headline metrics, the main one first.
    metrics: Mapping[str, Measure]
    #: The study's table under the task's name.
    options: type[Section] = Section
    site_options: type[Site] = Site
    predict_options: type[Section] = Section
    #: Defaults in the shape of a study file.
    recipes: Mapping[str, Json] = {"default": {}}
    #: Variants for `compare`, each as the dotted keys that it changes in a study.
    ablations: Mapping[str, Json] = {}
    #: Further defaults with privacy.epsilon. Without them, the task cannot train privately.
    private_defaults: Json | None = None
    #: The option that lists the model's outputs, such as "labels". While it is unset, they are
    #: what the sites' summaries list under the same key, and the sites must agree on them.
    outputs_key: str | None = None
    #: That of its entry point. `find_task` sets it.
    name = ""

    @abstractmethod
    def read_site(self, options: Any, site: Any, progress: Progress) -> SiteData:
        """Read and check everything. All cases of an external site are test cases.

        Gather the faults in a `Problems`, and raise them together.
        """

    @abstractmethod
    def learner(self, options: Any, plan: Json, runtime: Runtime) -> Learner: ...

    def privacy_faults(self, options: Any) -> Iterable[str]:
        """Why these options cannot be combined with privacy.epsilon."""
        return ()

    def pool(self, sites: Sequence[Any]) -> SiteData:
        """All sites' training and validation cases as one site's, for `compare`."""
        if not all(isinstance(site, Examples) for site in sites):
            raise self.lacks("be compared with pooled training", "pool")
        return Examples(pooled_cases(sites))

    def plan(self, options: Any, summaries: Mapping[str, Json]) -> Json:
        """Fix what all sites must agree on, from the training sites' summaries."""
        return {}

    def calibrate(self, evidence: Sequence[Json]) -> Json:
        """Choose thresholds from the sites' validation evidence. There may be none."""
        return fit_familiarity(evidence)

    def predict(
        self,
        learner: Any,
        calibration: Json,
        source: Path,
        out: Path,
        options: Any,
        progress: Progress,
    ) -> Predictions:
        raise self.lacks("predict", "predict")

    def footprint(self, source: Path) -> Footprint | None:
        """What `predict` will read and write. Without it, `predict` needs a folder of its own."""
        return None

    def export(self, learner: Any, calibration: Json) -> Portable:
        """The learner is on the CPU, in fp32."""
        raise self.lacks("be exported", "export")

    def describe(self, options: Any, plan: Json, calibration: Json) -> Description:
        """The task's part of the model card."""
        return Description(inspect.cleandoc(type(self).__doc__ or "Its task does not say."))

    def write_phantoms(self, folder: Path) -> Path:
        """Generate the demo's data in `folder`. Returns an input for `predict`."""
        raise self.lacks("show a demo", "write_phantoms")

    @property
    def demo_study(self) -> str | None:
        """The study of the phantoms, which are in `data` beside it."""
        return self._beside("demo.toml")

    @property
    def study_template(self) -> str:
        """The commented study file that `init` writes."""
        plain = files(__package__).joinpath("template.toml").read_text(encoding="utf-8")
        return self._beside("template.toml") or plain.replace("TASK", self.name)

    def lacks(self, ability: str, member: str) -> InputError:
        return InputError(f"The task '{self.name}' cannot {ability}: it has no `{member}`.")

    def _beside(self, name: str) -> str | None:
        path = Path(inspect.getfile(type(self))).with_name(name)
        return read_text(path) if path.is_file() else None
