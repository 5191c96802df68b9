"""95% confidence intervals, from a bootstrap over patients.

Each is a Student's t interval around the score, with the bootstrap's standard error. Percentile
intervals would be far too narrow for a few patients, and their ends could reveal single scores.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float64]
#: Maps how often each case was drawn, with a row for each draw, to each metric's value per draw.
Resample = Callable[[Array], Mapping[str, Array]]

_DRAWS = 500
# A task may widen each count to a case's hundred detections, so a chunk must stay small.
_COUNTS_PER_CHUNK = 10_000
_NEGLIGIBLE = 1e-9


def bootstrap(
    resample: Resample,
    patients: Sequence[str],
    decisive: int | None = None,
    sizes: Mapping[str, int] | None = None,
) -> dict[str, Array]:
    """Return each metric in each draw. Draws are seeded, so two models' draws are paired.

    If a few `decisive` patients decide the metrics, such as those with a rare finding, the draws
    are scaled to give the interval of a sample of that size. Only their variance is ever used.
    `sizes` gives that number for single metrics, such as a class's.
    """
    names, patient_of_case = np.unique(patients, return_inverse=True)
    rng, probabilities = np.random.default_rng(0), np.full(len(names), 1 / len(names))
    chunk_size = max(1, _COUNTS_PER_CHUNK // len(patients))
    chunks = []
    for done in range(0, _DRAWS, chunk_size):
        counts = rng.multinomial(len(names), probabilities, min(chunk_size, _DRAWS - done))
        with np.errstate(invalid="ignore", divide="ignore"):  # an undefined metric becomes NaN
            chunks.append(resample(counts[:, patient_of_case].astype(float)))

    def scaled(name: str) -> Array:
        size = (sizes or {}).get(name, decisive)
        scale = 1.0 if size is None else _width_factor(size) / _width_factor(len(names))
        return scale * np.concatenate([chunk[name] for chunk in chunks])

    return {name: scaled(name) for name in chunks[0]}


def _t_quantile(freedom: float) -> float:
    from scipy.special import stdtrit  # imported here, to keep prediction's start-up fast

    return float(stdtrit(freedom, 0.975))


def _width_factor(size: int) -> float:
    return _t_quantile(size - 1) * math.sqrt(size / (size - 1)) if size > 1 else math.nan


def means_by_patient(figures: Mapping[str, ArrayLike], patients: Sequence[str]) -> Resample:
    """Return the function that averages each figure within a patient, and then over patients.

    A figure has a value for each case, which is None or NaN where it is undefined.
    """
    names, patient_of_case = np.unique(patients, return_inverse=True)
    values = np.array([*figures.values()], float).reshape(len(figures), len(patients)).T
    known, cases = np.isfinite(values), np.zeros((len(names), len(figures)))
    np.add.at(cases, patient_of_case, known)
    weights = known / cases[patient_of_case].clip(1)
    weighted = np.where(known, values, 0) * weights
    return lambda counts: dict(
        zip(figures, (counts @ weighted / (counts @ weights)).T, strict=True)
    )


def mean_of_defined(figures: Sequence[Array], draws: int) -> Array:
    """Average over labels or classes for each draw, skipping those that are NaN in it."""
    table = np.reshape(figures, (-1, draws))
    means: Array = np.nansum(table, 0) / np.isfinite(table).sum(0)
    return means


def variance_of(draws: Array, patients: int) -> float | None:
    return unbiased(variance_of_draws(draws), patients)


def variance_of_draws(draws: Array) -> float | None:
    """Return the variance of the draws that are defined, or None if most are not."""
    defined = draws[np.isfinite(draws)]
    return float(defined.var()) if len(defined) >= len(draws) / 2 else None


def unbiased(variance: float | None, patients: int) -> float | None:
    """Correct the draws' variance, which is too small when the patients are few."""
    return None if variance is None or patients < 2 else variance * patients / (patients - 1)


def half_width(sources: Iterable[tuple[float | None, int]]) -> float | None:
    """Return half the 95% interval's width, from independent (variance, sample size) pairs."""
    sources = list(sources)
    known = [(variance, size) for variance, size in sources if variance is not None]
    if len(known) < len(sources):
        return None
    if not (total := sum(variance for variance, _ in known)):
        return 0.0
    freedom = 1 / sum((variance / total) ** 2 / (size - 1) for variance, size in known)  # Welch's
    return _t_quantile(freedom) * math.sqrt(total)


def wilson_ends(share: float, width: float, size: float = 0) -> tuple[float, float] | None:
    """Turn a share's half `width` into Wilson's interval, which stays honest near 0 and 1.

    As Korn and Graubard (1998) do, it takes the sample's effective size from the variance, so a
    patient's many images do not narrow it. A perfect share has no variance, and needs its `size`.
    """
    spread = max(0, share * (1 - share))
    if spread > _NEGLIGIBLE and width > _NEGLIGIBLE:
        pull = width**2 / spread
    elif spread <= _NEGLIGIBLE and size:
        pull = _t_quantile(math.inf) ** 2 / size
    else:
        return None
    middle, reach = share + pull / 2, math.sqrt(pull * spread + pull**2 / 4)
    return max(0, (middle - reach) / (1 + pull)), min(1, (middle + reach) / (1 + pull))


@dataclass(frozen=True)
class Estimate:
    """A score with its two sources of error: the training seed, and each site's test patients."""

    by_seed: Array
    draws: Mapping[str, Array]

    @property
    def value(self) -> float:
        return float(self.by_seed.mean())

    @classmethod
    def of(cls, site: str, value: float, draws: Sequence[float | None] | None) -> Self:
        return cls(np.array([value]), {site: np.array(draws or [None] * _DRAWS, float)})

    @classmethod
    def over_seeds(cls, each: Sequence[Self]) -> Self:
        return cls(np.array([one.value for one in each]), cls.mean(each).draws)

    @classmethod
    def mean(cls, terms: Sequence[Self]) -> Self:
        return cls._weighted([(1 / len(terms), term) for term in terms])

    def __sub__(self, other: Self) -> Self:
        return self._weighted([(1, self), (-1, other)])

    def half_width(self, patients: Mapping[str, int]) -> float | None:
        sources = [(variance_of(d, patients[s]), patients[s]) for s, d in self.draws.items()]
        if (seeds := len(self.by_seed)) > 1:
            sources.append((float(self.by_seed.var(ddof=1)) / seeds, seeds))
        return half_width(sources)

    @classmethod
    def _weighted(cls, terms: Sequence[tuple[float, Self]]) -> Self:
        draws: dict[str, Array] = {}
        for weight, term in terms:
            for site, site_draws in term.draws.items():
                draws[site] = draws.get(site, 0) + weight * site_draws
        return cls(np.sum([weight * term.by_seed for weight, term in terms], 0), draws)
