"""The `[detect]` table, and the two recipes' defaults."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from wardround.core.study import HubNameOrFolder, Section, Site
from wardround.core.task import Json
from wardround.imaging.label_names import DistinctNames
from wardround.imaging.labels.format_names import BoxFormat
from wardround.imaging.reader_version import ImageOptions

_USUAL_ENCODER = "facebook/dinov2-small"


class DetectOptions(ImageOptions):
    classes: DistinctNames | None = None
    image_size: int = Field(448, ge=32, le=2048)
    head: Literal["pyramid", "fine", "yolo"] = "fine"
    head_width: int = Field(32, ge=16, le=256, multiple_of=16)
    refine_boxes: bool = True
    use_encoder: bool = True
    encoder: HubNameOrFolder = _USUAL_ENCODER
    encoder_blocks: int | None = Field(None, ge=1)
    encoder_size: int = Field(224, ge=32, le=1024)
    tuning: Literal["frozen", "lora", "full"] = "frozen"
    lora_rank: int = Field(32, ge=1, le=1024)
    batch_size: int = Field(4, ge=1, le=1024)
    learning_rate: float = Field(3e-3, gt=0, le=1)
    mirror: bool | None = None

    @property
    def has_encoder(self) -> bool:
        """Only the pyramid can do without one. Choosing or tuning an encoder asks for it, too."""
        is_chosen = Path(self.encoder).name != Path(_USUAL_ENCODER).name
        return self.use_encoder or is_chosen or self.tuning != "frozen" or self.head != "pyramid"

    def encoders(self) -> list[str]:
        return [self.encoder] if self.has_encoder else []

    @property
    def caches_features(self) -> bool:
        """Whether features are computed once. That is enough for a head that also sees pixels."""
        return self.has_encoder and self.tuning == "frozen" and self.head != "yolo"


class DetectSite(Site):
    labels: BoxFormat | None = None


class PredictOptions(Section):
    min_score: float | None = Field(None, ge=0, le=1)


RECIPES: dict[str, Json] = {
    "default": {
        "federation": {"rounds": 80, "local_steps": 10, "validate_every": 8},
        "detect": {"head": "pyramid", "use_encoder": False, "encoder_blocks": 6},
    },
    "paper": {
        "privacy": {"secure_aggregation": False},
        "federation": {"rounds": 10, "local_epochs": 1, "compression": "fp32"},
        "detect": {
            "head": "yolo",
            "tuning": "lora",
            "image_size": 224,
            "batch_size": 8,
            "learning_rate": 1e-3,
        },
    },
}

PRIVATE_DEFAULTS: Json = {"privacy": {"patients_per_step": 16, "cases_per_patient": 2}}

_TUNINGS = {"lora": "LoRA", "full": "Full fine-tuning", "frozen": "Frozen encoder"}
ABLATIONS: dict[str, Json] = {
    f"{title}, {rule}": {
        "detect.use_encoder": True,
        "detect.tuning": tuning,
        "federation.algorithm": rule.lower(),
    }
    for tuning, title in _TUNINGS.items()
    for rule in ("FedAvg", "FedProx")
}
