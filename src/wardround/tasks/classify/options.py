"""The `[classify]` table, and the two recipes' defaults."""

from typing import Literal

from pydantic import Field

from wardround.core.study import HubNameOrFolder, Section, Site
from wardround.core.task import Json
from wardround.imaging.names import DistinctNames


class ClassifyOptions(Section):
    labels: DistinctNames | None = None
    uncertain: Literal["unknown", "positive", "negative"] = "unknown"
    blank: Literal["unknown", "negative"] = "unknown"
    network: Literal["additive", "attention"] = "additive"
    missing_text: Literal["probabilistic", "deterministic", "mean", "zeros", "image-only"] = (
        "probabilistic"
    )
    image_encoder: HubNameOrFolder = "facebook/dinov2-small"
    image_size: int = Field(224, ge=32, le=1024)
    image_pooling: Literal["regions", "mean"] = "regions"
    text_encoder: HubNameOrFolder = "sentence-transformers/all-MiniLM-L6-v2"
    text_pooling: Literal["sentences", "mean", "cls"] = "sentences"
    train_encoders: bool = False
    batch_size: int = Field(32, ge=1, le=4096)
    learning_rate: float | None = Field(None, gt=0)

    @property
    def reads_reports(self) -> bool:
        return self.missing_text != "image-only"

    @property
    def imputes(self) -> bool:
        return self.missing_text in ("probabilistic", "deterministic")


class ClassifySite(Site):
    reports: bool = True


class PredictOptions(Section):
    reports: bool = True


RECIPES: dict[str, Json] = {
    "default": {
        "federation": {
            "rounds": 60,
            "local_epochs": 1,
            "weighting": "uncertainty",
            "validate_every": 20,
        }
    },
    "paper": {
        "federation": {
            "rounds": 20,
            "local_epochs": 4,
            "weighting": "uncertainty",
            "average_over": "all-sites",
            "compression": "fp32",
            "validate_every": 5,
        },
        "classify": {
            "network": "attention",
            "image_encoder": "microsoft/resnet-50",
            "image_pooling": "mean",
            "text_encoder": "google-bert/bert-base-uncased",
            "text_pooling": "cls",
        },
    },
}
