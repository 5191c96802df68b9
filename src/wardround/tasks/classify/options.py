"""The `[classify]` table, and the two recipes' defaults."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from wardround.core.study import HubNameOrFolder, Section, Site
from wardround.core.task import Json
from wardround.imaging.label_names import DistinctNames
from wardround.imaging.reader_version import ImageOptions

#: A model is calibrated for each of these, so that `predict` can choose.
ERROR_RATES = (0.01, 0.02, 0.05, 0.1, 0.2)


def _calibrated(rate: float) -> float:
    if rate not in ERROR_RATES:
        raise ValueError(f"give one of {', '.join(map(str, ERROR_RATES))}, not {rate:g}")
    return rate


ErrorRate = Annotated[float, AfterValidator(_calibrated)]


class ClassifyOptions(ImageOptions):
    labels: DistinctNames | None = None
    uncertain: Literal["unknown", "positive", "negative"] = "unknown"
    #: What a blank cell means. None is "negative" in CheXpert's table, and else "unknown".
    blank: Literal["unknown", "negative"] | None = None
    network: Literal["additive", "attention"] = "additive"
    #: Whether the attention network measures features against their own spread.
    standardised_attention: bool = False
    missing_text: Literal["probabilistic", "deterministic", "mean", "zeros", "image-only"] = (
        "probabilistic"
    )
    image_encoder: HubNameOrFolder = "facebook/dinov2-small"
    image_size: int = Field(224, ge=32, le=1024)
    image_pooling: Literal["peaks", "regions", "centre", "mean"] = "regions"
    feature_scaling: Literal["standard", "direction"] = "standard"
    shared_evidence: bool = False
    text_encoder: HubNameOrFolder = "sentence-transformers/all-MiniLM-L6-v2"
    text_pooling: Literal["sentences", "mean", "cls"] = "sentences"
    train_encoders: bool = False
    #: The rank of the image encoder's LoRA adapters. With 0 it has none.
    adapter_rank: int = Field(0, ge=0, le=256)
    batch_size: int = Field(32, ge=1, le=4096)
    learning_rate: float | None = Field(None, gt=0)
    error_rate: ErrorRate = 0.1

    @model_validator(mode="after")
    def _keys_agree(self) -> Self:
        if self.missing_text == "mean" and self.feature_scaling == "direction":
            raise ValueError(
                'missing_text = "mean" needs feature_scaling = "standard", and no privacy.epsilon'
            )
        if self.adapter_rank and self.train_encoders:
            raise ValueError("train_encoders trains every weight, so it takes no adapter_rank")
        return self

    @property
    def trains_image_encoder(self) -> bool:
        return self.train_encoders or self.adapter_rank > 0

    @property
    def reads_reports(self) -> bool:
        return self.missing_text != "image-only"

    def encoders(self) -> list[str]:
        return [self.image_encoder] + [self.text_encoder] * self.reads_reports

    @property
    def imputes(self) -> bool:
        return self.missing_text in ("probabilistic", "deterministic")


class Part(Section):
    number: int = Field(ge=1)
    of: int = Field(ge=1, le=1000)
    #: The lower it is, the more the parts differ in their findings. None makes them alike.
    dirichlet: float | None = Field(None, ge=0.01)

    @model_validator(mode="after")
    def _within(self) -> Self:
        if self.number > self.of:
            raise ValueError(f"there is no part {self.number} of {self.of}")
        return self


class ClassifySite(Site):
    reports: bool = True
    views: Literal["frontal", "all"] = "frontal"
    part: Part | None = None

    def shares_cases_with(self, other: Self) -> bool:
        one, two = self.part, other.part
        apart = one and two and one != two and (one.of, one.dirichlet) == (two.of, two.dirichlet)
        return super().shares_cases_with(other) and not apart


class PredictOptions(Section):
    reports: bool = True
    error_rate: ErrorRate | None = None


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
        "privacy": {"secure_aggregation": False},
        "federation": {
            "rounds": 20,
            "local_epochs": 4,
            "weighting": "uncertainty",
            "weight_cap": None,
            "compression": "fp32",
            "validate_every": 5,
        },
        "classify": {
            "network": "attention",
            "standardised_attention": True,
            "missing_text": "probabilistic",
            "image_encoder": "microsoft/resnet-50",
            "image_pooling": "mean",
            "text_encoder": "google-bert/bert-base-uncased",
            "text_pooling": "cls",
        },
    },
}

# Noise grows with the number of features, so these use few. An imputer would learn only noise.
PRIVATE_DEFAULTS: Json = {
    "privacy": {"clip_norm": 0.75},
    "classify": {
        "image_pooling": "centre",
        "feature_scaling": "direction",
        "shared_evidence": True,
        "missing_text": "zeros",
    },
}

ABLATIONS: dict[str, Json] = {
    name: {"classify.missing_text": text, "federation.weighting": weighting}
    for name, text, weighting in [
        ("Image only", "image-only", "cases"),
        ("Zeros", "zeros", "cases"),
        ("Mean text feature", "mean", "cases"),
        ("FIN + FedAvg", "deterministic", "cases"),
        ("P-FIN + FedAvg", "probabilistic", "cases"),
        ("P-FIN + equal confidences", "probabilistic", "equal-confidence"),
        ("P-FIN + Fed-UQ-Avg", "probabilistic", "uncertainty"),
    ]
}
