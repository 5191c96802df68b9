"""A 90% interval for each measurement, from the errors on the validation patients.

An error is the size of the logarithm of measured over true, so it needs no unit and grows with the
structure. Such errors are taken to be exponentially distributed. Then their sum alone decides the
interval, and no single patient's error has to leave a site.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from pydantic import NonNegativeFloat, PositiveInt, TypeAdapter

from wardround.core.task import Json

COVERAGE = 0.9

_KEY = "errors"
# One outline of the wrong structure would widen every interval, so an error counts as at most this
# many times the site's median. An exponential distribution exceeds that in 3% of cases.
_MOST_MEDIANS = 5
#: By class and quantity: the number of patients, and the sum of their errors.
_Sums = dict[str, dict[str, tuple[PositiveInt, NonNegativeFloat]]]
_SUMS = TypeAdapter(_Sums)


@dataclass(frozen=True)
class Pair:
    """One quantity of one structure, as the model and as the site's own mask give it."""

    patient: str
    label: str
    quantity: str
    found: float
    true: float
    in_mm: bool


def evidence_of(pairs: Sequence[Pair], min_patients: int) -> Json:
    errors: dict[tuple[str, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for pair in pairs:
        if pair.found > 0 and pair.true > 0:
            error = abs(math.log(pair.found / pair.true))
            errors[pair.label, pair.quantity][pair.patient].append(error)
    sums: _Sums = defaultdict(dict)
    for (label, quantity), by_patient in errors.items():
        if len(by_patient) >= min_patients:
            each = np.array([np.mean(own) for own in by_patient.values()])
            total = each.clip(max=_MOST_MEDIANS * np.median(each)).sum()
            sums[label][quantity] = len(each), float(f"{total:.3g}")
    return {_KEY: dict(sums)}


def fit_intervals(evidence: Sequence[Json]) -> Json:
    """Add up the sites' sums, for the calibration."""
    totals: _Sums = defaultdict(dict)
    for site in evidence:
        for label, by_quantity in _SUMS.validate_python(site.get(_KEY, {})).items():
            for quantity, (patients, total) in by_quantity.items():
                so_far = totals[label].get(quantity, (0, 0.0))
                totals[label][quantity] = so_far[0] + patients, so_far[1] + total
    return {_KEY: {label: {q: [*s] for q, s in sums.items()} for label, sums in totals.items()}}


def factors_of(calibration: Json) -> dict[str, dict[str, float]]:
    """By class and quantity, the factor by which the true value may be smaller or larger."""
    return {
        label: {quantity: _factor(*sums) for quantity, sums in by_quantity.items()}
        for label, by_quantity in _SUMS.validate_python(calibration.get(_KEY, {})).items()
    }


def _factor(patients: int, total: float) -> float:
    """The exact prediction limit for one more exponential value. It is wider for few patients."""
    return math.exp(total * ((1 - COVERAGE) ** (-1 / patients) - 1))


def is_covered(pair: Pair, factors: Mapping[str, Mapping[str, float]]) -> bool | None:
    factor = factors.get(pair.label, {}).get(pair.quantity)
    return None if factor is None else pair.found / factor <= pair.true <= pair.found * factor
