"""All that the coordinator may ask of a site. The replies are in `replies.py`."""

from typing import Annotated, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from wardround.core.errors import InputError
from wardround.core.study.sizing import Sizing
from wardround.core.task import Json
from wardround.core.work import CoolDown
from wardround.federation.messages import Weights


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    ask: str
    #: Whether a site with the role "external" answers it too.
    for_external_sites: ClassVar[bool] = False


class RequestWithPlan(Request):
    """It repeats the plan, so that a site that was restarted can answer it."""

    plan: Json
    sizing: Sizing | None = None
    #: Why each faulty site no longer trains, and how often training has started again for that.
    set_aside: dict[str, str] = {}
    restarts: int = 0
    #: As in `Plan`. It is known only once the sites have prepared their data.
    unhidden: dict[str, list[str]] = {}
    #: The sites that joined after the run began, and so had no part in the plan.
    late: list[str] = []


class RequestWithModel(RequestWithPlan):
    #: The model's hash. Its tensors are attached only if the site may not have them.
    model: str = ""
    #: The hash of each site's data when the run began, so that a site can tell if its own changed.
    seals: dict[str, str] = {}
    #: Why sites were left out of the last round.
    rejected: dict[str, str] = {}


class BlindNames(Request):
    ask: Literal["blind names"] = "blind names"


class CompareNames(Request):
    ask: Literal["compare names"] = "compare names"
    names: dict[str, list[str]]


class StrayNames(Request):
    ask: Literal["stray names"] = "stray names"
    #: The number of stray names (those that most sites lack) at each site, and this site's,
    #: blinded.
    sites: dict[str, int]
    stray: list[str]


class Describe(Request):
    ask: Literal["describe"] = "describe"


class Prepare(RequestWithPlan):
    ask: Literal["prepare"] = "prepare"
    for_external_sites = True


class Sums(RequestWithPlan):
    ask: Literal["sums"] = "sums"


class Admit(RequestWithPlan):
    """Late sites join a running study. It takes the place of their `Describe` and `Sums`."""

    ask: Literal["admit"] = "admit"
    sites: list[str]


class Rehearse(RequestWithPlan):
    """The site times a few steps and a validation, and keeps nothing of them."""

    ask: Literal["rehearse"] = "rehearse"


class Train(RequestWithModel):
    ask: Literal["train"] = "train"
    round: int
    cool_down: CoolDown | None = None


class MaskingStep(Request):
    #: The pairing key that the site offered, which says which attempt this step belongs to.
    key: str


class Share(MaskingStep):
    ask: Literal["share"] = "share"
    keys: dict[str, list[str]]


class Mask(MaskingStep):
    ask: Literal["mask"] = "mask"
    weights: Weights
    ranges: dict[str, int]
    sealed: dict[str, str]


class Unmask(MaskingStep):
    ask: Literal["unmask"] = "unmask"
    arrived: list[str]


class Validate(RequestWithModel):
    ask: Literal["validate"] = "validate"
    calibration: Json


class Audit(RequestWithModel):
    ask: Literal["audit"] = "audit"
    round: int
    #: The weights of that round's updates, so that a site can take its own out of the model.
    weights: Weights
    #: The labels or classes that most sites train.
    outputs: list[str]


class Stop(Request):
    """The study ends without a model."""

    ask: Literal["stop"] = "stop"
    reason: str
    faulty: list[str]
    for_external_sites = True


class Test(RequestWithModel):
    ask: Literal["test"] = "test"
    calibration: Json
    for_external_sites = True


class Finish(RequestWithModel):
    """It hands over the final model, with what the site needs to write the model's card."""

    ask: Literal["finish"] = "finish"
    outcome: Json
    for_external_sites = True


class Compare(Request):
    """The site scores the models that its own study file asks it to compare."""

    ask: Literal["compare"] = "compare"


class Publish(Request):
    """It hands over a comparison: the content of its details.json and comparison.json."""

    ask: Literal["publish"] = "publish"
    details: Json
    arms: Json


type AnyRequest = (BlindNames | CompareNames | StrayNames | Describe | Prepare | Sums | Admit) | (
    Rehearse
    | Train
    | Share
    | Mask
    | Unmask
    | Validate
    | Audit
    | Stop
    | Test
    | Finish
    | Compare
    | Publish
)
_ANY_REQUEST: TypeAdapter[AnyRequest] = TypeAdapter(
    Annotated[AnyRequest, Field(discriminator="ask")]
)


def parse_request(body: Json) -> AnyRequest:
    try:
        return _ANY_REQUEST.validate_python(body)
    except ValidationError as error:
        raise refusal(f"it asks for {body.get('ask')!r} in a form that is not known") from error


def refusal(reason: str) -> InputError:
    """The error with which a site refuses a request."""
    return InputError(f"The coordinator is refused: {reason}.")
