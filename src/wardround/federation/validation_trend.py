"""Tell a real change in validation scores from their swings, which are wide in a small study."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, linear_regression
from typing import Self

from wardround.core.statistics.intervals import half_width
from wardround.core.study import Federation
from wardround.core.work import CoolDown
from wardround.federation.study_state import Candidate, Validation

_FEWEST_VALIDATIONS = 5
# Validation has stopped gaining if half of the run has added less than this share of its merit.
_LEAST_GAIN = 0.01
# Much of the gain comes as the learning rate falls, so a stop adds this share of the run so far.
_COOL_DOWN = 0.25
# A stop that saves a smaller share of the rounds is not worth its risk.
_LEAST_SAVING = 0.1
# The best of several rounds is ahead by luck, so it must lead the last by this many swings.
_CLEAR_LEAD = 2


@dataclass(frozen=True)
class Trend:
    """A straight line through the mean merit in the later half of the validations."""

    level: float
    #: The standard deviation around the line.
    swing: float
    #: The upper end of the 95% interval of what the line gains from its first round to its last.
    most_gain: float

    @classmethod
    def of(cls, validations: Sequence[Validation]) -> Self | None:
        """None if the validations are too few, or if no site has scored in all of them."""
        recent = validations[-max(_FEWEST_VALIDATIONS, len(validations) // 2 + 1) :]
        if len(recent) < _FEWEST_VALIDATIONS:
            return None
        if not (sites := sorted(set.intersection(*(set(one.merits) for one in recent)))):
            return None
        rounds = [one.round for one in recent]
        merits = [fmean(one.merits[site] for site in sites) for one in recent]
        slope, start = linear_regression(rounds, merits)
        misses = [m - start - slope * r for r, m in zip(rounds, merits, strict=True)]
        variance = math.sumprod(misses, misses) / (len(recent) - 2)
        slope_variance = variance / sum((r - fmean(rounds)) ** 2 for r in rounds)
        # A line has one degree of freedom fewer than the mean for which `half_width` is made.
        margin = half_width([(slope_variance, len(recent) - 1)]) or 0
        return cls(fmean(merits), math.sqrt(variance), (slope + margin) * (rounds[-1] - rounds[0]))


def cool_down_after(validations: Sequence[Validation], federation: Federation) -> CoolDown | None:
    """Return how to end the run early, if validation has surely stopped gaining."""
    if not (federation.stop_early and (trend := Trend.of(validations))):
        return None
    now = validations[-1].round
    last = now + math.ceil(_COOL_DOWN * now)
    # Scores that swing by more than that would now and then look flat by chance.
    is_flat = max(trend.most_gain, trend.swing) < _LEAST_GAIN * abs(trend.level)
    saves_enough = last <= (1 - _LEAST_SAVING) * federation.rounds
    return CoolDown(after=now, last=last) if is_flat and saves_enough else None


def is_as_good(last: Candidate, best: Candidate, earlier: Sequence[Validation]) -> bool:
    """Whether the `best` round leads the `last` by no more than the `earlier` scores swing."""
    trend, lead = Trend.of(earlier), best.lead_over(last)
    return trend is not None and lead is not None and lead <= _CLEAR_LEAD * trend.swing
