"""All that a site may answer. The coordinator trusts no reply until it has passed these checks."""

import math
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat

from wardround.core.figures import Plot
from wardround.core.study import Federation
from wardround.federation.messages import Weights

# Larger than any hospital's archive, and small enough for exact sums.
MAX_CASES = 10**8
# The limits on the size of a site's masked numbers, as exponents of two.
LOWEST_RANGE, HIGHEST_RANGE = -64, 256


class Reply(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)


class Ready(Reply):
    pass


class Readiness(Reply):
    trained_parts: list[str] = Field(default_factory=list)
    trained_outputs: list[str] = Field(default_factory=list)


class Timing(Reply):
    """The seconds that the site expects to need for one round's training, and one validation."""

    training: float = Field(ge=0, le=10**9)
    validation: float = Field(ge=0, le=10**9)

    def of_all_rounds(self, federation: Federation) -> float:
        validations = math.ceil(federation.rounds / federation.validate_every)
        return federation.rounds * self.training + validations * self.validation


class BlindedNames(Reply):
    #: Keyed by the site that the names belong to.
    names: dict[str, list[Annotated[str, Field(pattern="^[0-9a-f]{64}$")]]]


class Offer(Reply):
    """What a site sends in place of numbers that are to be masked."""

    sealing_key: str = Field(pattern="^[0-9a-f]{64}$")
    pairing_key: str = Field(pattern="^[0-9a-f]{64}$")
    ranges: dict[str, Annotated[int, Field(ge=LOWEST_RANGE, le=HIGHEST_RANGE)]]
    #: The weights of the sum that the site has already helped to unmask in this round, if any.
    unmasked: Weights | None


class Offering(Reply):
    offer: Offer | None = None


class SealedShares(Reply):
    sealed: dict[str, str]


class Shares(Reply):
    shares: dict[str, Annotated[str, Field(pattern="^[0-9a-f]{32}$")]]


class _AboutData(Reply):
    cases: int = Field(ge=0, le=MAX_CASES)
    #: One hash of all the site's data, with which the site can later tell whether its data changed.
    seal: str | None = Field(None, pattern="^[0-9a-f]{16}$")
    #: The reason of a `core.faults.Fault` that the site has found in its own data.
    fault: str | None = Field(None, max_length=200)


class SiteSummary(_AboutData):
    summary: dict[str, Any]
    on_gpu: bool = False


class Admission(_AboutData):
    #: The last round that the site has trained, whether or not the coordinator finished it.
    trained_round: int = Field(ge=0)


class AuditReport(Reply):
    """As in `core.faults.Agreement`. The figures are None if they would rest on few patients."""

    skill: float | None = None
    error: float | None = Field(default=None, ge=0)
    least_usual: float = 0
    fault_from: float = 0
    memorised: bool = False
    ceiling: float = 1
    fault: str | None = Field(default=None, max_length=200)


class TrainingReport(Offering):
    round: int
    cases: int = Field(ge=1, le=MAX_CASES)
    examples: int = Field(ge=1, le=MAX_CASES * 10**4)
    examples_by_part: dict[str, int]
    loss: float | None
    #: The update's Euclidean length, rounded up to a power of two.
    length: float | None = Field(None, ge=0)
    uncertainty: float | None = Field(None, ge=0)
    #: Spent so far, by the site's own ledger.
    epsilon: float | None = Field(None, ge=0)
    delta: float | None = Field(None, gt=0, lt=1)


class TestDetails(Reply):
    """What a report shows of a site's test, beside its scores."""

    patients: int = Field(ge=1, le=MAX_CASES)
    #: Whether some cases have no patient id, and so were each counted as a patient.
    cases_as_patients: bool
    #: Whether an ancestor of the model learnt from other cases of this site.
    trained_earlier: bool = False
    #: The variance of each metric that gets an interval, from resampling the patients.
    variances: dict[str, NonNegativeFloat | None]
    #: How many patients have each class, and the classes for which that is only a lower bound.
    class_patients: dict[str, Annotated[int, Field(ge=1, le=MAX_CASES)]] = {}
    at_least: list[str] = []
    plots: list[Plot]


class ScoreReport(Reply):
    metrics: dict[str, float | None]
    merit: float | None
    evidence: dict[str, Any]
    details: TestDetails | None = None


class ArmReport(Reply):
    """One model's test scores. The fields are as in `TestDetails`."""

    metrics: dict[str, float | None]
    variances: dict[str, NonNegativeFloat | None]
    class_patients: dict[str, Annotated[int, Field(ge=1, le=MAX_CASES)]] = {}
    at_least: list[str] = []


class PairedScores(Reply):
    #: 0 if they are too few for any score to leave.
    patients: int = Field(ge=0, le=MAX_CASES)
    #: Whether other patients of the site trained one of the models.
    trained: bool
    arms: dict[str, ArmReport]
    #: The variance of the first model's lead over the second, on the same resampled patients.
    difference_variances: dict[str, NonNegativeFloat | None]
