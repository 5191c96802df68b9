"""Calculate a case's plans on its CT, and see how the dose changes on the two other scans."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from wardround.core.errors import InputError
from wardround.imaging.volumes.geometry import Mask, Voxels, voxels_of
from wardround.tasks.synthesize.dose import engine
from wardround.tasks.synthesize.dose.density import Curve, Radiation
from wardround.tasks.synthesize.dose.gamma import gamma_index
from wardround.tasks.synthesize.dose.grid import SPACING_MM, DoseGrid, widened
from wardround.tasks.synthesize.dose.outlines import middle_of, read_outlines
from wardround.tasks.synthesize.dose.own_plans import own_plan
from wardround.tasks.synthesize.dose.standard_plans import Plan, standard_plan
from wardround.tasks.synthesize.layout import CaseFiles, planning_files
from wardround.tasks.synthesize.scans import ConeBeamScan, Reference

RADIATIONS: tuple[Radiation, ...] = ("photon", "proton")
CT, SYNTHETIC, UNCORRECTED = SCANS = "CT", "Synthetic CT", "Uncorrected"
#: Gamma's criteria, each both in percent of the target's mean dose and in millimetres.
CRITERIA = (3, 2, 1)
#: Gamma is taken where the dose on the CT is at least this percentage of the target's.
LOW_DOSE = 10
GENERIC = Curve(engine.GENERIC_HU, engine.GENERIC_DENSITY, f"the generic table of {engine.NAME}")

_MIDDLE = "a ball in the middle of the body"
_HIGH_DOSE_SHARE = 0.8
_TISSUE_ABOVE_HU = -300


@dataclass(frozen=True)
class PlanDoses:
    plan: str
    target: Mask
    target_name: str
    #: By scan, in percent of the target's mean dose on the CT.
    doses: Mapping[str, Voxels]
    #: The voxels in which gamma is taken.
    region: Mask
    #: By scan and criterion, gamma for each voxel of the region.
    gammas: Mapping[tuple[str, int], Voxels]

    def pass_rate(self, scan: str, criterion: int) -> float:
        return 100 * float(np.mean(self.gammas[scan, criterion] <= 1))


@dataclass(frozen=True)
class CaseDoses:
    """All arrays are on the dose grid."""

    #: By scan.
    hu: Mapping[str, Voxels]
    body: Mask
    structures: Mapping[str, Mask]
    #: A radiation is missing if its dose could not be calculated.
    plans: Mapping[Radiation, PlanDoses]
    #: What could not be used or done, and why.
    notes: list[str]


def compare_doses(
    synthetic: Voxels,
    scan: ConeBeamScan,
    ct: Reference,
    case: CaseFiles,
    curves: Mapping[Radiation, Curve],
) -> CaseDoses:
    grid = DoseGrid.around(ct.mask, scan.image, ct.rigid)
    volumes = {CT: ct.hu, SYNTHETIC: synthetic, UNCORRECTED: scan.hu}
    # Outside the mask all three scans are empty, so that they differ only in their values.
    inside = voxels_of(grid.averaged(ct.mask, scan.image, on_scan=True))
    body, notes = inside >= 0.5, list[str]()
    hu = {
        name: voxels_of(grid.averaged(values * ct.mask, scan.image, on_scan=True))
        / inside.clip(min=0.5)
        for name, values in volumes.items()
    }
    files = planning_files(case)
    outlines = read_outlines(case, files, grid, body, scan, ct, notes)
    drawn = {name: outlines.structures[name] for name in outlines.targets}
    targets = drawn or {_MIDDLE: middle_of(body & (hu[CT] > _TISSUE_ABOVE_HU))}

    plans = {}
    for radiation in RADIATIONS:
        curve = curves.get(radiation, GENERIC)
        densities = [
            grid.averaged(np.interp(v, curve.hu, curve.values) * ct.mask, scan.image, on_scan=True)
            for v in volumes.values()
        ]
        own: Plan | None = None
        try:
            if paths := files.plans[radiation]:
                own = own_plan(radiation, paths, grid, ct.stored.tag("FrameOfReferenceUID"))
        except InputError as error:
            notes.append(f"A standard {radiation} plan is used, and not the case's own: {error}.")
        try:
            plan = own or standard_plan(radiation, grid, densities[0], _union(targets))
            # Gamma interpolates, so it needs the dose just outside the body too.
            found = engine.doses(plan.beams, densities, widened(body))
            treated = _treated(found[0] * body, drawn) if own else targets
            plans[radiation] = _compared(plan, dict(zip(SCANS, found, strict=True)), body, treated)
        except ValueError as error:  # as for a target that is deeper than protons reach
            notes.append(f"The {radiation} dose could not be calculated ({error}).")
    return CaseDoses(hu, body, outlines.structures, plans, notes)


def _union(masks: Mapping[str, Mask]) -> Mask:
    return np.asarray(np.any([*masks.values()], 0))


def _treated(dose: Voxels, drawn: Mapping[str, Mask]) -> dict[str, Mask]:
    """Return the targets that a case's own plan is meant for. It may be a boost to one of them."""
    if not (highest := dose.max()) > 0:
        raise ValueError("no beam reaches the body")
    hottest = f"where the dose on the CT is over {_HIGH_DOSE_SHARE:.0%} of its highest"
    treated = {name: mask for name, mask in drawn.items() if dose[mask].mean() >= highest / 2}
    return treated or {hottest: dose >= _HIGH_DOSE_SHARE * highest}


def _compared(
    plan: Plan, doses: dict[str, Voxels], body: Mask, targets: Mapping[str, Mask]
) -> PlanDoses:
    target = _union(targets)
    prescribed = doses[CT][target].mean()
    doses = {scan: dose * (100 / prescribed) for scan, dose in doses.items()}
    region = body & (doses[CT] >= LOW_DOSE)
    gammas = {
        (scan, limit): gamma_index(doses[CT], doses[scan], region, [SPACING_MM] * 3, limit, limit)
        for scan in (SYNTHETIC, UNCORRECTED)
        for limit in CRITERIA
    }
    text = plan.description
    if (spacing := engine.spacing_for(plan.beams, SPACING_MM)) > SPACING_MM:
        text += f", on a grid of {spacing:.1f} mm because its fields are wide"
    return PlanDoses(text, target, ", ".join(targets), doses, region, gammas)
