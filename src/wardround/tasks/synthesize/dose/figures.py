"""The figures that sum up a case's doses. Doses are in percent of the target's on the CT."""

import numpy as np

from wardround.core.task import Metrics
from wardround.imaging.volumes.geometry import Voxels
from wardround.tasks.synthesize.dose.comparison import (
    CT,
    RADIATIONS,
    SYNTHETIC,
    UNCORRECTED,
    CaseDoses,
    PlanDoses,
)

SUFFIXES = {SYNTHETIC: "", UNCORRECTED: "_cbct"}
GAMMAS = {"gamma_3mm": 3, "gamma": 2, "gamma_1mm": 1}
DIFFERENCES = {"dose_difference": "mean", "d95_difference": "D95", "d2_difference": "D2"}


def dose_volume(dose: Voxels) -> dict[str, float]:
    """Return a structure's mean dose, and the least dose of its hottest 98%, 95% and 2%."""
    least = {f"D{share}": float(np.percentile(dose, 100 - share)) for share in (98, 95, 2)}
    return {"mean": float(dose.mean(dtype=float))} | least


def volume_above(dose: Voxels, levels: Voxels) -> list[float]:
    """Return the cumulative dose-volume curve: the percentage that gets at least each level."""
    return [*map(float, 100 - 100 * np.searchsorted(np.sort(dose), levels) / dose.size)]


def metrics_of(case: CaseDoses) -> Metrics:
    """Return the figures whose means may leave the site, under the same names for every case."""
    metrics: Metrics = {}
    for radiation in RADIATIONS:
        for scan, suffix in SUFFIXES.items():
            found = _of_plan(case.plans[radiation], scan) if radiation in case.plans else {}
            for name in (*GAMMAS, *DIFFERENCES, "abs_dose_difference"):
                metrics[f"{name}{suffix}/{radiation}"] = found.get(name)
    return metrics


def _of_plan(plan: PlanDoses, scan: str) -> dict[str, float]:
    true, found = (dose_volume(plan.doses[name][plan.target]) for name in (CT, scan))
    figures = {name: plan.pass_rate(scan, criterion) for name, criterion in GAMMAS.items()}
    figures |= {name: found[figure] - true[figure] for name, figure in DIFFERENCES.items()}
    return figures | {"abs_dose_difference": abs(figures["dose_difference"])}
