"""Flag inputs that are unlike the training data (out-of-distribution detection).

A task describes each input by a short vector, the descriptor. Each site reports its mean and
variance over the validation patients.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, PositiveFloat
from torch import Tensor

from wardround.core.statistics.intervals import Array

#: Inputs above this distance are flagged. Validation cases score about 1. Images from other
#: scanners were measured below the limit, and other modalities and body regions above it.
LIMIT = 6.0
UNFAMILIAR = "Unlike the training data. Do not rely on this result."
DISTANCE = (
    f"About 1 for a usual input. Above {LIMIT:g}, it is unlike the training data, and its results "
    "should not be relied on. NaN if the model cannot tell"
)

_KEY = "familiar"
_MIN_PATIENTS = 3


class Moments(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    patients: int
    #: For each number of the descriptor, its mean and its variance.
    values: list[tuple[float, PositiveFloat]]


def is_unfamiliar(distance: Any) -> Any:
    """Test a distance, or a tensor of them, against the limit. NaN (unknown) gives False."""
    return distance > LIMIT


def evidence_of(
    descriptors: Tensor, patients: Sequence[str], least_spread: float = 1e-6
) -> dict[str, Any]:
    """Return the descriptors' mean and variance at one site, weighting all patients equally."""
    _, patient_of_case, cases = np.unique(patients, return_inverse=True, return_counts=True)
    rows = descriptors.cpu().double().numpy()
    mean, variance = _mean_and_variance(rows, 1 / cases[patient_of_case])
    return _as_json(len(cases), mean, variance + least_spread**2)


def fit_familiarity(evidence: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Pool the sites' moments for the calibration. Return {} if they cover too few patients."""
    sites = [site for site in map(moments_in, evidence) if site]
    if (patients := sum(site.patients for site in sites)) < _MIN_PATIENTS:
        return {}
    values = np.array([site.values for site in sites])
    weights = np.array([site.patients for site in sites], float)
    mean, between = _mean_and_variance(values[..., 0], weights)
    variance = between + np.average(values[..., 1], 0, weights)
    # Variances from few patients are noisy, so shrink each towards the median. Then widen it,
    # because a new patient lies further from the sample's mean than its own patients do.
    variance = (variance + np.median(variance)) / 2 * (patients + 1) / (patients - 1)
    return _as_json(patients, mean, variance)


def moments_in(calibration: Mapping[str, Any]) -> Moments | None:
    return Moments.model_validate(calibration[_KEY]) if _KEY in calibration else None


class Familiarity:
    def __init__(self, calibration: Mapping[str, Any]) -> None:
        moments = moments_in(calibration)
        self.known = moments is not None
        values = torch.tensor(moments.values if moments else [(torch.nan, 1.0)])
        self._mean, self._variance = values[:, 0].clone(), values[:, 1].clone()

    def distances(self, descriptors: Tensor) -> Tensor:
        """Return each row's mean squared z-score, or NaN if the calibration has no moments."""
        rows = descriptors.float().cpu()
        return ((rows - self._mean).square() / self._variance).mean(1)


def _mean_and_variance(rows: Array, weights: Array) -> tuple[Array, Array]:
    mean = np.average(rows, 0, weights)
    return mean, np.average((rows - mean) ** 2, 0, weights)


def _as_json(patients: int, mean: Array, variance: Array) -> dict[str, Any]:
    values = [[float(f"{n:.5g}") for n in pair] for pair in zip(mean, variance, strict=True)]
    return {_KEY: {"patients": patients, "values": values}}
