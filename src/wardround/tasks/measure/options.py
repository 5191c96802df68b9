"""The `[measure]` table, and the recipe's defaults."""

from pydantic import Field

from wardround.core.study import Section, Site
from wardround.core.task import Json
from wardround.imaging.label_names import DistinctNames
from wardround.imaging.labels.format_names import LabelFormat
from wardround.imaging.reader_version import ImageOptions
from wardround.tasks.measure.geometry.outlining import MIN_SCORE


class MeasureOptions(ImageOptions):
    classes: DistinctNames | None = None
    image_size: int = Field(256, ge=64, le=1024, multiple_of=64)
    width: int = Field(16, ge=8, le=64, multiple_of=8)
    batch_size: int = Field(2, ge=1, le=1024)
    learning_rate: float = Field(4e-3, gt=0, le=1)
    mirror: bool | None = None


class MeasureSite(Site):
    labels: LabelFormat | None = None


class PredictOptions(Section):
    min_score: float = Field(MIN_SCORE, ge=0, le=1)


RECIPES: dict[str, Json] = {
    "default": {"federation": {"rounds": 80, "local_steps": 20, "validate_every": 8}}
}

PRIVATE_DEFAULTS: Json = {"privacy": {"patients_per_step": 16, "cases_per_patient": 2}}
