"""The study's `[synthesize]` settings, and the defaults of the two recipes."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from wardround.core.study import Section, Site
from wardround.core.task import Json

Millimetres = Annotated[float, Field(ge=0.5, le=10)]


class SynthesizeOptions(Section):
    #: Stored runs need this default. A new study's plan has "two_stage".
    network: Literal["two_stage", "residual", "pix2pix"] = "residual"
    spacing: Annotated[list[Millimetres], Field(min_length=3, max_length=3)] | None = None
    image_size: Literal[32, 64, 128, 256, 512] | None = None
    width: int = Field(32, ge=4, le=256, multiple_of=4)
    batch_size: int = Field(8, ge=1, le=1024)
    learning_rate: float = Field(0.02, gt=0, le=1)

    @model_validator(mode="after")
    def _fits_the_network(self) -> Self:
        if self.network == "pix2pix" and (self.spacing or not self.image_size):
            raise ValueError('network = "pix2pix" takes an image_size, and no spacing')
        if self.network != "pix2pix" and self.image_size:
            raise ValueError('image_size is for recipe = "paper". The default takes a spacing')
        if self.spacing and self.spacing[0] != self.spacing[1]:
            raise ValueError("spacing is [x, y, z] in millimetres, with the same x and y")
        return self


class SynthesizeSite(Site):
    centre: str | None = Field(None, pattern="^[A-Za-z]$")
    deformable: bool = False
    dose: bool = False

    def shares_cases_with(self, other: Self) -> bool:
        differ = self.centre and other.centre and self.centre.upper() != other.centre.upper()
        return super().shares_cases_with(other) and not differ


RECIPES: dict[str, Json] = {
    # `sizing.py` plans the schedule. This one is for a run that began before there were plans.
    "default": {"federation": {"rounds": 120, "local_steps": 15, "validate_every": 20}},
    "paper": {
        "privacy": {"secure_aggregation": False},
        "federation": {
            "rounds": 20,
            "local_epochs": 1,
            "algorithm": "fedprox",
            "mu": 3.0,
            "compression": "fp32",
        },
        "synthesize": {
            "network": "pix2pix",
            "image_size": 256,
            "width": 64,
            "batch_size": 16,
            "learning_rate": 2e-4,
        },
    },
}

ABLATIONS: dict[str, Json] = {
    "Without FedProx": {"federation.algorithm": "fedavg"},
    "With FedProx": {"federation.algorithm": "fedprox"},
}
