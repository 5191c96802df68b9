"""What a task can say of a site whose data holds an honest mistake, such as flipped labels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Fault:
    #: A few fixed words, such as "its labels contradict each other". They leave the site.
    reason: str
    #: What was seen, and what to look at. It may name files, and stays at the site.
    advice: str
    #: Whether it is in a few named cases only. Those are to be mended, and the site stays.
    is_isolated: bool = False


@dataclass(frozen=True)
class Agreement:
    """How well the shared model predicts the labels of a site's training cases."""

    #: 0 is what chance or a trivial guess gives, and 1 is perfect. It may be negative.
    skill: float
    #: The standard error of `skill`, and the number of patients that both rest on.
    error: float
    patients: int
    #: A mistake that would explain the disagreement, if the evidence for it is overwhelming.
    fault: Fault | None = None
    #: What to look at, should the skill turn out to be too low. It stays at the site.
    hint: str = ""
    #: A young model may learn one scanner first. Until others have this skill, none is too low.
    least_usual: float = 0.4
    #: Whether the model soon learns even random labels by heart, as a wide linear layer does.
    memorised: bool = False
    #: However well the other sites do, a skill above this is never too low.
    ceiling: float = 1


def agreement_of(skills: Sequence[float], patients: Sequence[str]) -> Agreement:
    """From a skill for each case or box. Each patient counts once."""
    _, owner, counts = np.unique(patients, return_inverse=True, return_counts=True)
    means = np.bincount(owner, skills) / counts
    # A few patients may agree by luck, so the spread is never taken to be less than 0.1.
    spread = max(0.1, float(means.std(ddof=1))) if len(means) > 1 else 1.0
    return Agreement(float(means.mean()), spread / math.sqrt(len(means)), len(means))
