"""Bound each update's length. A site multiplies its update by its weight before masking it, so a
lower weight shortens the update at the site, and the coordinator sees nothing but its length.
"""

import math
from collections.abc import Collection, Mapping
from statistics import median, median_high

from wardround.core.parts import Tensors
from wardround.federation.aggregation.updates import scale_of
from wardround.federation.messages import Weights
from wardround.federation.replies import TrainingReport

# Times the usual length. An update past the first is cut to the usual, and past the second faulty.
_TOO_LONG, _FAULTY = 10, 100


def length_of(update: Tensors, parameters: Collection[str]) -> float | None:
    """Rounded up to a power of two, so that it says little of the site's data."""
    names = [name for name in update if name in parameters]
    length = math.hypot(*(float(update[n].double().norm()) * scale_of(update, n) for n in names))
    return length and 2.0 ** math.ceil(math.log2(length)) if math.isfinite(length) else None


def usual_length(reports: Mapping[str, TrainingReport], earlier: float) -> float:
    """Updates shrink as the model settles, but an unusual site's need not, so keep the longest."""
    lengths = sorted(report.length for report in reports.values() if report.length is not None)
    return max(earlier, median(lengths[:-1] or [0]))


def too_long(reports: Mapping[str, TrainingReport], earlier: float) -> dict[str, float]:
    """For each site whose update is too long, how many times the usual length it is."""
    excess = {}
    for site, report in reports.items():
        others = [r for other, r in reports.items() if other != site and r.length is not None]
        if (
            report.length
            and others
            and (usual := max(earlier, median_high(r.length or 0 for r in others)))
        ):
            # A site that takes more steps goes further.
            steps = max(1, report.examples / median(other.examples for other in others))
            excess[site] = report.length / (usual * steps)
    return {site: times for site, times in excess.items() if times > _TOO_LONG}


def faulty(excess: Mapping[str, float]) -> dict[str, str]:
    return {
        site: f"its update was about {times:,.0f} times as long as the other sites'"
        for site, times in excess.items()
        if times > _FAULTY
    }


def shortened(weights: Weights, excess: Mapping[str, float]) -> Weights:
    """Lower the weights of long updates, and give what that frees to the other sites."""
    result = dict(weights)
    for part, shares in weights.items():
        if lowered := {site: shares[site] / excess[site] for site in shares if site in excess}:
            rest = sum(shares[site] for site in shares if site not in lowered)
            scale = (1 - sum(lowered.values())) / (rest or 1)
            # Weights always add up to 1, so a part that no other site trains stays as it is.
            result[part] = {s: lowered.get(s, w * scale) for s, w in shares.items() if rest}
    return result
