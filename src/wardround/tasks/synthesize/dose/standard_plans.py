"""Plans for a case that has none. They are made on the planning CT, and spare no organ."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from scipy import ndimage, sparse

from wardround.imaging.volumes.geometry import Mask, Voxels
from wardround.tasks.synthesize.dose import engine
from wardround.tasks.synthesize.dose.density import Radiation
from wardround.tasks.synthesize.dose.grid import DoseGrid, widened

_PHOTON_FIELDS, _MARGIN_MM = 7, 7.0
_PROTON_ANGLES = (60.0, 300.0)
_SPOTS_APART_MM, _LAYERS_APART_MM = 10.0, 6.0
_WEIGHTING_STEPS = 100


@dataclass(frozen=True)
class Plan:
    beams: engine.Steering
    #: What the report says of the plan.
    description: str


def standard_plan(radiation: Radiation, grid: DoseGrid, density: sitk.Image, target: Mask) -> Plan:
    return _photon_plan(grid, target) if radiation == "photon" else _proton_plan(density, target)


def _photon_plan(grid: DoseGrid, target: Mask) -> Plan:
    """Shape equal fields from all round the patient to the target's outline."""
    points = grid.points(target)
    isocentre = (points.min(0) + points.max(0)) / 2
    fields = []
    for gantry in np.linspace(0, 360, _PHOTON_FIELDS, endpoint=False).tolist():
        across, along, up = engine.to_beam_axes(points - isocentre, gantry).T
        at_isocentre = np.array([up, across]) * engine.SOURCE_MM / (engine.SOURCE_MM + along)
        pixels = np.round(at_isocentre / engine.FLUENCE_MM).astype(int)
        half = abs(pixels).max() + int(_MARGIN_MM / engine.FLUENCE_MM) + 1
        shielded = np.ones((2 * half + 1,) * 2, bool)
        shielded[*(pixels + half)] = False
        is_open = ndimage.distance_transform_edt(shielded, engine.FLUENCE_MM) <= _MARGIN_MM
        fields.append(engine.PhotonField(tuple(isocentre), gantry, 0, is_open.astype(float)))
    text = f"a standard plan of {_PHOTON_FIELDS} equal 6 MV fields, shaped to the target"
    return Plan(engine.photon_beams(fields), text)


def _proton_plan(stopping_powers: sitk.Image, target: Mask) -> Plan:
    """Scan spots over the target, so that each field alone gives it an even dose."""
    beams = engine.proton_spots(
        stopping_powers, widened(target), _PROTON_ANGLES, _SPOTS_APART_MM, _LAYERS_APART_MM
    )
    by_field = engine.influence(beams, stopping_powers, target)
    weights = np.concatenate([_even_weights(field) for field in by_field])
    engine.set_weights(beams, weights)
    text = f"a standard plan of {len(by_field)} scanned fields, with {len(weights):,} spots"
    return Plan(beams, text)


def _even_weights(influence: sparse.csc_array) -> Voxels:
    """Find spot weights that give each voxel a dose near 1, by Richardson-Lucy iteration."""
    tiny = np.float32(1e-12)
    weights, totals = np.ones(influence.shape[1], np.float32), influence.sum(0) + tiny
    for _ in range(_WEIGHTING_STEPS):
        weights *= (1 / (influence @ weights + tiny)) @ influence / totals
    return weights
