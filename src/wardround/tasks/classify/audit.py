"""Compare a site's labels with the shared model, and look for columns that are out of place."""

import math
from collections.abc import Sequence

import numpy as np

from wardround.core.faults import Agreement, Fault
from wardround.tasks.classify.labels.columns import UNKNOWN
from wardround.tasks.classify.metrics import Array, rarer_patients, roc_auc

#: More cases than this would cost time, and change no verdict.
MAX_CASES = 1000
# In standard errors. The best of many swaps fits well by luck, so it needs more than a shift does.
_REVERSED, _SHIFTED, _SWAPPED = 4, 2.5, 4
_HINT = "See whether each row's labels belong to its image: a column may have been sorted alone."


def audit(
    labels: Sequence[str], values: Array, image_only: Array, with_reports: Array, patients: Array
) -> Agreement | None:
    """The arrays have a row for each case, and the site's labels in its own order as columns.

    Skill is twice the image-only AUC less 1, so that sites with and without reports compare.
    """
    if not (np.isfinite(image_only).all() and np.isfinite(with_reports).all()):
        return None
    aucs, weights = [], []
    for column in (rarer := rarer_patients(patients, values)):
        known = values[:, column] != UNKNOWN
        aucs.append(roc_auc(values[known, column], image_only[known, column]))
        # The inverse of an AUC's variance under chance (Mann and Whitney), counted in patients.
        few, many = (len(set(patients[values[:, column] == answer])) for answer in (0, 1))
        weights.append(12 * few * many / (few + many + 1))
    if not aucs:
        return None
    skill, error = 2 * float(np.average(aucs, weights=weights)) - 1, 2 / math.sqrt(sum(weights))
    if skill < -_REVERSED * error:
        fault: Fault | None = Fault(
            "its labels are the opposite of what the other sites teach",
            "Where the other sites' model sees a finding, your labels mostly say that there is "
            "none, and the reverse. See whether 1 means present.",
        )
    else:
        fault = _misplaced_columns(labels, values, with_reports, patients)
    return Agreement(
        skill, error, len(set().union(*rarer.values())), fault, _HINT, least_usual=0, memorised=True
    )


def _misplaced_columns(
    labels: Sequence[str], values: Array, logits: Array, patients: Array
) -> Fault | None:
    from scipy.optimize import linear_sum_assignment  # here, to keep prediction's start-up fast
    from scipy.stats import rankdata

    known = values != UNKNOWN
    centred = known * (values - (values == 1).sum(0) / known.sum(0).clip(min=1))
    ranks = rankdata(logits, axis=0) / len(logits)
    ranks -= ranks.mean(0)
    owner, places = np.unique(patients, return_inverse=True)[1], np.arange(len(labels))

    def evidence_for(order: Array) -> float:
        """By how many standard errors the columns fit the outputs better in this order."""
        gains = np.bincount(owner, (centred * (ranks[:, order] - ranks)).sum(1))
        return float(gains.sum() / (np.linalg.norm(gains) + 1e-12))

    fit = centred.T @ ranks
    # A shift may leave the first column, which is often No Finding, where it is.
    shifts = [
        np.r_[places[:kept], np.roll(places[kept:], step)] for kept in (0, 1) for step in (1, -1)
    ]
    gains = fit - np.diag(fit)[:, None]
    pair, swapped = [*np.unravel_index((gains + gains.T).argmax(), gains.shape)], places.copy()
    swapped[pair] = pair[::-1]
    # A shift of only two columns is a swap, which a young model that confuses two findings shows.
    orders = [(order, _SHIFTED) for order in shifts if (order != places).sum() > 2]
    orders.append((swapped, _SWAPPED))
    # By luck alone, the best of all orders gains about the root of the number of labels.
    orders.append((linear_sum_assignment(-fit)[1], _SHIFTED + math.sqrt(len(labels))))
    order, needed = max(orders, key=lambda pair: evidence_for(pair[0]) - pair[1])
    if evidence_for(order) < needed:
        return None
    gains = gains[places, order]
    clearest = [column for column in np.argsort(-gains)[:3].tolist() if gains[column] > 0]
    seen = ", and ".join(
        f"'{labels[c]}' behaves like the others' '{labels[order[c]]}'" for c in clearest
    )
    return Fault(
        "its label columns are in another order than their headings",
        f"Your column {seen}. See whether each heading stands over its own column.",
    )
