"""What the coordinator knows of a study: its plan, and where it stands after a round."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from wardround.core.parts import Tensors, sha256_of
from wardround.core.study.sizing import Sizing
from wardround.core.task import Json
from wardround.core.work import CoolDown


@dataclass(frozen=True)
class Plan:
    """What is fixed before round 1: the task's plan, and which sites train with how many cases."""

    content: Json
    cases: dict[str, int]
    #: Each part or output that too few sites train for secure aggregation to hide, with its sites.
    unhidden: dict[str, list[str]] = field(default_factory=dict)
    #: The hash of each site's data, for the sites that gave one.
    seals: dict[str, str] = field(default_factory=dict)
    #: Why each faulty site no longer trains, and how often training has started again for that.
    set_aside: dict[str, str] = field(default_factory=dict)
    restarts: int = 0
    #: For each training site, its `Readiness`: the parts and the outputs that it trains.
    trained: dict[str, Json] = field(default_factory=dict)
    #: The values that follow from the study's size. None if the recipe's hold.
    sizing: Sizing | None = None
    #: The first round of each site that joined after the run began.
    late: dict[str, int] = field(default_factory=dict)
    #: What was not hidden before those sites joined, in the shape of `unhidden`.
    unhidden_earlier: dict[str, list[str]] = field(default_factory=dict)

    def trainers_of(self, kind: str) -> dict[str, list[str]]:
        """For each of the "trained_parts" or "trained_outputs", the sites that still train it."""
        trainers: dict[str, list[str]] = {}
        for site in sorted(self.trained.keys() - self.set_aside.keys()):
            for name in self.trained[site][kind]:
                trainers.setdefault(name, []).append(site)
        return trainers

    def for_requests(self) -> Json:
        return {
            "plan": self.content,
            "sizing": self.sizing,
            "set_aside": self.set_aside,
            "restarts": self.restarts,
            "unhidden": self.unhidden,
            "late": list(self.late),
        }


@dataclass(frozen=True)
class GlobalModel:
    tensors: Tensors

    @cached_property
    def sha256(self) -> str:
        return sha256_of(self.tensors)


@dataclass(frozen=True)
class Candidate:
    """A validated round's model, which may become the final one."""

    round: int
    model: GlobalModel
    merits: dict[str, float]
    calibration: Json
    #: The main metric's mean over the sites that reported it.
    score: float | None = None

    def or_better(self, earlier: Candidate | None) -> Candidate:
        return earlier if earlier and not self.beats(earlier) else self

    def beats(self, earlier: Candidate) -> bool:
        """A tie goes to this, the later, round."""
        lead = self.lead_over(earlier)
        return bool(self.merits) or not earlier.merits if lead is None else lead >= 0

    def lead_over(self, other: Candidate) -> float | None:
        """The mean difference in merit at the sites that scored both. None if no site did."""
        common = sorted(self.merits.keys() & other.merits.keys())
        return (
            sum(self.merits[s] - other.merits[s] for s in common) / len(common) if common else None
        )


class Validation(NamedTuple):
    round: int
    merits: dict[str, float]


@dataclass(frozen=True)
class State:
    round: int
    model: GlobalModel
    best: Candidate | None = None
    #: The longest that the sites' median update has been in any round.
    usual_length: float = 0
    #: The sites that fitted poorly in round 1's audit, which the next audit looks at more closely.
    doubted: tuple[str, ...] = ()
    validations: tuple[Validation, ...] = ()
    #: Set once validation has stopped gaining.
    cool_down: CoolDown | None = None

    def last_round(self, planned: int) -> int:
        return self.cool_down.last if self.cool_down else planned
