"""How a task's scores are named and plotted."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict, NonNegativeFloat, PositiveInt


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
    #: Whether a table leaves its column out when no site has a value.
    optional: bool = False
    #: Whether it is a share of cases, such as a sensitivity. Its interval is then Wilson's.
    is_share: bool = False
    #: Whether that share is of the patients who have the class. A perfect one then has an interval.
    among_class: bool = False


def share(title: str, **keys: Any) -> Measure:
    """Return the measure of a share of cases. `keys` are further fields of `Measure`."""
    return Measure(title, at_most=1, is_share=True, **keys)


class Differences(BaseModel):
    """The differences between two ways of measuring. `deviation` divides by n, not by n - 1."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    patients: PositiveInt
    mean: float
    deviation: NonNegativeFloat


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
    #: Makes it a Bland-Altman plot: points, with limits of agreement over all sites' patients.
    differences: Differences | None = None


def limits_of_agreement(sites: Sequence[Differences]) -> tuple[float, float, float]:
    """Return the lower limit, the bias and the upper limit, as if the patients had been pooled."""
    patients = sum(site.patients for site in sites)
    bias = sum(site.patients * site.mean for site in sites) / patients
    squares = sum(site.patients * (site.deviation**2 + (site.mean - bias) ** 2) for site in sites)
    reach = 1.96 * math.sqrt(squares / max(1, patients - 1))
    return bias - reach, bias, bias + reach
