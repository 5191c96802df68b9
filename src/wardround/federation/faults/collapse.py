"""Tell a round that has ruined the model from the usual swings of a validation score."""

from wardround.core.figures import Measure
from wardround.federation.study_state import Candidate

# An error that grows by this factor, or a lead over chance that shrinks by it, is a collapse.
_FACTOR = 3
# A score this close to chance, as a share of the way to a perfect one, has nothing to lose.
_LEAST_LEAD = 0.2


def has_collapsed(now: Candidate, best: Candidate, measure: Measure) -> bool:
    if now.score is None or best.score is None or now.beats(best):
        return False
    if measure.lower_is_better:
        return now.score > _FACTOR * best.score
    lead = best.score - measure.chance
    perfect = min(measure.at_most, max(1, best.score)) - measure.chance
    return lead > _LEAST_LEAD * perfect and now.score - measure.chance < lead / _FACTOR
