"""What a task gives the federation core. Ours and plug-ins are found by the same entry point."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import entry_points
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

from PIL import Image
from torch import Tensor, nn
from torch.optim import Optimizer

from wardround.core.cache import Cache
from wardround.core.errors import InputError, suggest
from wardround.core.figures import Measure, Plot
from wardround.core.intervals import Array
from wardround.core.progress import Progress
from wardround.core.runtime import Runtime
from wardround.core.study import Section, Site
from wardround.core.work import LocalWork

ENTRY_POINT_GROUP = "wardround.tasks"

Json = dict[str, Any]
Metrics = dict[str, float | None]
Split = Literal["train", "val", "test"]
Sharing = Literal["frozen", "shared", "local"]
SPLITS: tuple[Split, ...] = ("train", "val", "test")


class Review(Protocol):
    """A closer look at test scores. Cases are in the order of `SiteData.patients`."""

    def resample(self, counts: Array) -> Mapping[str, Array]:
        """Each judged metric in each draw. `counts` has a row for a draw, a column for a case."""

    def plots(self) -> Sequence[Plot]:
        """They leave the site, if the split has any score that does."""

    def errors(self) -> Sequence[float]:
        """How badly the model did on each case, or NaN."""

    def draw(self, index: int) -> "Tile":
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


class Learner(Protocol):
    """A model and how it learns. It keeps nothing of a site between calls: sites share it."""

    @property
    def model(self) -> nn.Module:
        """Its children are the parts."""

    @property
    def parts(self) -> Mapping[str, Sharing]: ...

    def optimisers(self) -> Mapping[str, Optimizer]:
        """New ones. The site restores and saves their state."""

    def prepare(self, data: Any, cache: Cache, progress: Progress) -> Any:
        """Do once what every round would repeat. `train` and `score` are given the result."""

    def sums(self, prepared: Any, min_patients: int) -> dict[str, Tensor]:
        """Sums over the training cases, such as feature moments: zeros for too few patients."""

    def start_from(self, totals: Mapping[str, Tensor]) -> None:
        """Set the model up for round 1, from the totals of all training sites' `sums`."""

    def train(self, prepared: Any, optimisers: Mapping[str, Optimizer], work: LocalWork) -> Trained:
        """Draw batches from `work`, and hand each loss to `work.step`."""

    def score(self, prepared: Any, split: Split, calibration: Json, min_patients: int) -> Scores:
        """A figure about a subgroup of fewer than `min_patients` patients must be None."""


class Task(Protocol):
    @property
    def options(self) -> type[Section]:
        """The study's table under the task's name."""

    @property
    def site_options(self) -> type[Site]: ...

    @property
    def predict_options(self) -> type[Section]: ...

    @property
    def recipes(self) -> Mapping[str, Json]:
        """Defaults in the shape of a study file."""

    @property
    def metrics(self) -> Mapping[str, Measure]:
        """The headline metrics, the main one first."""

    @property
    def ablations(self) -> Mapping[str, Json]:
        """Variants for `compare`, each as the dotted keys that it changes in a study."""

    @property
    def study_template(self) -> str:
        """The commented study file that `init` writes."""

    def read_site(self, options: Any, site: Any, progress: Progress) -> SiteData:
        """Read and check everything. All cases of an external site are test cases.

        Gather the faults in a `Problems`, and raise them together.
        """

    def pool(self, sites: Sequence[Any]) -> SiteData:
        """All sites' training and validation cases as one site's, for `compare`."""

    def plan(self, options: Any, summaries: Mapping[str, Json]) -> Json:
        """Fix what all sites must agree on, from the training sites' summaries."""

    def learner(self, options: Any, plan: Json, runtime: Runtime) -> Learner: ...

    def calibrate(self, evidence: Sequence[Json]) -> Json:
        """Choose thresholds from the sites' validation evidence. There may be none."""

    def predict(
        self,
        learner: Any,
        calibration: Json,
        source: Path,
        out: Path,
        options: Any,
        progress: Progress,
    ) -> Predictions: ...

    def describe(self, options: Any, plan: Json, calibration: Json) -> str:
        """The task's part of the model card, in Markdown."""

    def write_demo(self, folder: Path) -> tuple[Path, Path]:
        """Generate phantoms. Returns their study file, and an input for `predict`."""


def metrics_by_site(task: Task, scores: Mapping[str, Metrics], averaged: Sequence[str]) -> Json:
    """The shape of metrics.json. A figure that a site did not give is None, and not in the mean."""
    names = dict.fromkeys([*task.metrics, *(name for site in scores.values() for name in site)])
    mean = {}
    for name in names:
        given = [value for site in averaged if (value := scores[site].get(name)) is not None]
        mean[name] = fmean(given) if given else None
    sites = {site: {name: metrics.get(name) for name in names} for site, metrics in scores.items()}
    return {"sites": sites, "mean": mean}


def task_names() -> list[str]:
    return sorted(entry_points(group=ENTRY_POINT_GROUP).names)


def find_task(name: str) -> Task:
    for entry in entry_points(group=ENTRY_POINT_GROUP, name=name):
        task: Task = entry.load()()
        return task
    raise InputError(f"there is no task '{name}'. {suggest(name, task_names())}")
