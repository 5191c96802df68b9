"""The score from which a box is reported. Each class has its own, chosen on validation data."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from wardround.core.task import Json

type Thresholds = NDArray[np.float64]

_TRIED = np.arange(2, 96) / 100
# The threshold for a study in which no site may report on its validation data.
_UNVALIDATED = 0.3
# With few cases the very best F1 is mostly luck, so all within this share of it count as equal.
_NEAR_BEST = 0.97


def f1_evidence(scores: NDArray[np.float32], hits: NDArray[np.bool_], boxes: int) -> Json:
    """Return a site's F1 at each threshold, from its detections and its number of true boxes."""
    f1 = [2 * hits[scores >= t].sum() / ((scores >= t).sum() + boxes) for t in _TRIED]
    return {"boxes": boxes, "f1": np.round(f1, 3).tolist()}


def choose_thresholds(evidence: Sequence[Json]) -> Json:
    """Choose a threshold for all classes, and one for each class that some site reported on."""
    sites = [site for site in evidence if "f1" in site]
    by_class = [site.get("by_class", {}) for site in sites]
    own = {
        name: _best([site[name] for site in by_class if name in site])
        for name in dict.fromkeys(name for site in by_class for name in site)
    }
    common = _best(sites)
    return {
        "min_score": common or _UNVALIDATED,
        "min_scores": {name: threshold for name, threshold in own.items() if threshold},
        "validated": common is not None,
    }


def thresholds_of(calibration: Json, classes: Sequence[str]) -> Thresholds:
    """Return each class's threshold. A class without its own takes the common one."""
    own, common = calibration.get("min_scores", {}), calibration["min_score"]
    return np.array([own.get(name, common) for name in classes], float)


def _best(sites: Sequence[Json]) -> float | None:
    if not any(any(site["f1"]) for site in sites):
        return None
    f1 = np.average([site["f1"] for site in sites], 0, [site["boxes"] for site in sites])
    near_best = _TRIED[f1 >= _NEAR_BEST * f1.max()]
    # Scores fall on a new scanner, so take a threshold from the lower end of the good ones.
    return float(near_best[len(near_best) // 4])
