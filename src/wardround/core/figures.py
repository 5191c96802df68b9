"""How a task's scores are named and plotted."""

import math
from dataclasses import dataclass

from pydantic import BaseModel, ConfigDict


@dataclass(frozen=True)
class Measure:
    """How to show a headline metric. Its values must never be negative."""

    title: str
    lower_is_better: bool = False
    at_most: float = math.inf
    digits: int = 3
    #: Whether reports give it an interval and a verdict.
    judged: bool = False
    #: What guessing scores, where higher is better.
    chance: float = 0


class Plot(BaseModel):
    """One site's curve for the coordinator's report, or a bar chart if `x` holds names.

    A None in `y` is a withheld value. Plots with the same title share their axes.
    """

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    title: str
    x_label: str
    y_label: str
    x: list[float] | list[str]
    y: list[float | None]
    #: Whether to draw the line y = x.
    diagonal: bool = False
