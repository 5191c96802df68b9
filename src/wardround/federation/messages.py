"""What the coordinator and a site say to each other: JSON and named tensors, as safetensors."""

import json
from collections.abc import Container
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Protocol

import safetensors.torch
from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat

from wardround.core.figures import Plot
from wardround.core.files import replacing
from wardround.core.parts import Tensors
from wardround.core.task import Json

# Larger than any hospital's archive, and small enough for exact sums.
MAX_CASES = 10**8
# Powers of two, between which the size of a site's masked numbers may lie.
LOWEST_RANGE, HIGHEST_RANGE = -64, 256

#: By part, each site's weight in a sum.
Weights = dict[str, dict[str, float]]
#: In place of a part: the model as a whole, in which every site of the sum has a weight.
WHOLE = ""


def among(weights: Weights, sites: Container[str]) -> Weights:
    return {part: {s: w for s, w in own.items() if s in sites} for part, own in weights.items()}


@dataclass(frozen=True)
class Message:
    body: Json
    tensors: Tensors = field(default_factory=dict)

    def encode(self) -> bytes:
        return self._content

    @cached_property
    def _content(self) -> bytes:
        """A site both saves and sends its update."""
        return safetensors.torch.save(self.tensors, {"body": json.dumps(self.body)})

    def save(self, path: Path) -> None:
        with replacing(path) as partial:
            try:
                safetensors.torch.save_file(self.tensors, partial, {"body": json.dumps(self.body)})
            except safetensors.SafetensorError as error:  # how it reports a full disk
                raise OSError(f"{path} cannot be written: {error}") from error

    @classmethod
    def decode(cls, content: bytes) -> Message:
        """Raises ValueError for anything that is not a message."""
        try:
            return cls(header_of(content)[0], safetensors.torch.load(content))
        except safetensors.SafetensorError as error:
            raise ValueError("not a message") from error


def header_of(content: bytes) -> tuple[Json, int]:
    """A message's body and its number of tensors, without the cost of reading those."""
    try:
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        return dict(json.loads(header["__metadata__"]["body"])), len(header) - 1
    except (KeyError, TypeError) as error:
        raise ValueError("not a message") from error


class Engine(Protocol):
    """Carries bytes to the sites and back, and does nothing else."""

    def send(self, site: str, request: bytes) -> None:
        """It takes the place of the site's earlier request, whose reply is then never given."""

    def receive(self) -> tuple[str, bytes] | None:
        """A site and its reply, at most once for a request. None if a moment passes without any."""

    def work_done(self, site: str) -> float | None:
        """How far the site is with its request, from 0 to 1. None if it is not connected."""


class Reply(BaseModel):
    """The body of a site's answer. The coordinator trusts none before it has passed these."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class Ready(Reply):
    pass


class Readiness(Reply):
    #: Only with secure aggregation, which cannot hide a part that few sites train.
    trained_parts: list[str] = Field(default_factory=list)
    trained_outputs: list[str] = Field(default_factory=list)


class BlindedNames(Reply):
    #: Under the site whose names they are.
    names: dict[str, list[Annotated[str, Field(pattern="^[0-9a-f]{64}$")]]]


class Offer(Reply):
    """What a site sends in place of numbers that are to be masked."""

    sealing_key: str = Field(pattern="^[0-9a-f]{64}$")
    pairing_key: str = Field(pattern="^[0-9a-f]{64}$")
    ranges: dict[str, Annotated[int, Field(ge=LOWEST_RANGE, le=HIGHEST_RANGE)]]
    #: The sum that it has already helped to unmask in this round.
    unmasked: Weights | None


class Offering(Reply):
    offer: Offer | None = None


class SealedShares(Reply):
    sealed: dict[str, str]


class Shares(Reply):
    shares: dict[str, Annotated[str, Field(pattern="^[0-9a-f]{32}$")]]


class Description(Reply):
    cases: int = Field(ge=0, le=MAX_CASES)
    summary: dict[str, Any]
    #: A hash of all of the site's data together, by which it knows that data again.
    seal: str | None = Field(None, pattern="^[0-9a-f]{16}$")


class TrainingReport(Offering):
    round: int
    cases: int = Field(ge=1, le=MAX_CASES)
    examples: int = Field(ge=1, le=MAX_CASES * 10**4)
    examples_by_part: dict[str, int]
    loss: float | None
    uncertainty: float | None = Field(None, ge=0)
    #: Spent so far, by the site's own ledger.
    epsilon: float | None = Field(None, ge=0)
    delta: float | None = Field(None, gt=0, lt=1)


class Details(Reply):
    """What a report shows of a site's test, beside its scores."""

    patients: int = Field(ge=1, le=MAX_CASES)
    #: Whether some of them are only cases without an id.
    cases_as_patients: bool
    #: Whether an ancestor of the model learnt from other cases of this site.
    trained_earlier: bool = False
    #: Of each judged metric, from resampling the patients.
    variances: dict[str, NonNegativeFloat | None]
    plots: list[Plot]


class ScoreReport(Reply):
    metrics: dict[str, float | None]
    merit: float | None
    evidence: dict[str, Any]
    details: Details | None = None
