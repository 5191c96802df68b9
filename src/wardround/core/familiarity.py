"""Tell an input that is unlike the training data, from a few numbers that describe each input.

A task chooses the descriptor. Sites report its mean and variance over their validation patients.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, PositiveFloat
from torch import Tensor

from wardround.core.statistics.intervals import Array

#: A distance is about 1 for a validation case. Other scanners stayed below this, and other
#: modalities and body regions above it.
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
    """For one distance, or a tensor of them. NaN, which means unknown, is not unfamiliar."""
    return distance > LIMIT


def evidence_of(
    descriptors: Tensor, patients: Sequence[str], least_spread: float = 1e-6
) -> dict[str, Any]:
    """Each patient counts once, however many cases they have."""
    _, patient_of_case, cases = np.unique(patients, return_inverse=True, return_counts=True)
    rows = descriptors.cpu().double().numpy()
    mean, variance = _weighted(rows, 1 / cases[patient_of_case])
    return _stored(len(cases), mean, variance + least_spread**2)


def fit_familiarity(evidence: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Its part of a calibration. Empty if too few patients were reported on."""
    sites = [site for site in map(moments_in, evidence) if site]
    if (patients := sum(site.patients for site in sites)) < _MIN_PATIENTS:
        return {}
    values = np.array([site.values for site in sites])
    weights = np.array([site.patients for site in sites], float)
    mean, between = _weighted(values[..., 0], weights)
    variance = between + np.average(values[..., 1], 0, weights)
    # A few patients say little of one number's variance, so it is pulled to the others'. And a
    # new patient lies further from their mean than they do.
    variance = (variance + np.median(variance)) / 2 * (patients + 1) / (patients - 1)
    return _stored(patients, mean, variance)


def moments_in(calibration: Mapping[str, Any]) -> Moments | None:
    return Moments.model_validate(calibration[_KEY]) if _KEY in calibration else None


class Familiarity:
    def __init__(self, calibration: Mapping[str, Any]) -> None:
        moments = moments_in(calibration)
        self.known = moments is not None
        values = torch.tensor(moments.values if moments else [(torch.nan, 1.0)])
        self._mean, self._variance = values[:, 0].clone(), values[:, 1].clone()

    def distances(self, descriptors: Tensor) -> Tensor:
        """Each row's mean squared standard score. NaN, which is past no limit, if not `known`."""
        rows = descriptors.float().cpu()
        return ((rows - self._mean).square() / self._variance).mean(1)


def _weighted(rows: Array, weights: Array) -> tuple[Array, Array]:
    mean = np.average(rows, 0, weights)
    return mean, np.average((rows - mean) ** 2, 0, weights)


def _stored(patients: int, mean: Array, variance: Array) -> dict[str, Any]:
    values = [[float(f"{n:.5g}") for n in pair] for pair in zip(mean, variance, strict=True)]
    return {_KEY: {"patients": patients, "values": values}}
