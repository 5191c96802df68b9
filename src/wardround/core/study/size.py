"""How large a study is, and the arithmetic with which a task turns that into a schedule."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from wardround.core.errors import InputError


class TooSmallError(InputError):
    """`sized_for` raises this for a study whose model would be of no use."""


@dataclass(frozen=True)
class StudySize:
    """What a task's `sized_for` knows of a study."""

    #: Each training site's number of training cases.
    cases: Mapping[str, int]
    #: Whether every training site computes on a GPU.
    on_gpu: bool = False
    #: The study's privacy.epsilon, if it has one.
    epsilon: float | None = None
    #: The task's options that the user or the model in `start_from` has fixed. They keep the values
    #: that they have in `options`, so work out the other values from those.
    fixed: Collection[str] = ()

    @property
    def total(self) -> int:
        return sum(self.cases.values())

    def growth(self, usual_cases: int, most: float, power: float = 0.5) -> float:
        """By what factor to lengthen a schedule that suits `usual_cases` in all: from 1 to `most`.

        With the usual `power`, four times the cases get twice the work.
        """
        return float(min(most, max(1, self.total / usual_cases) ** power))


def schedule(
    steps: float, local_steps: int, most_rounds: int, validations: int = 10
) -> dict[str, Any]:
    """Return the `federation` table in which each site takes about this many `steps` in all.

    A round has `local_steps`. Each costs an exchange of the model, so beyond `most_rounds` the
    rounds grow longer instead. About `validations` of them are validated: a run with fewer than
    eight can hardly stop early.
    """
    local_steps = max(local_steps, math.ceil(steps / most_rounds))
    rounds = max(1, round(steps / local_steps))
    every = math.ceil(rounds / validations)
    return {"rounds": rounds, "local_steps": local_steps, "validate_every": every}
