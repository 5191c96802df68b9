"""The calls into pyRadPlan, whose pencil beams calculate all dose. Positions are LPS, in mm."""

import logging
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pyRadPlan
import SimpleITK as sitk
from numpy.typing import NDArray
from pyRadPlan.core import Grid, ProgressReporter
from pyRadPlan.cst import create_voi
from pyRadPlan.ct import default_hlut
from pyRadPlan.dose.engines import get_engine
from pyRadPlan.geometry.lps import get_beam_rotation_matrix
from pyRadPlan.io.dicom import DicomImporter
from pyRadPlan.machines import load_from_name
from pyRadPlan.stf import Beam, FieldShapeAsMask, Ray, SteeringInformation
from scipy import sparse

from wardround.imaging.volumes.geometry import Mask, Voxels, like, voxels_of

NAME = f"pyRadPlan {pyRadPlan.__version__}"
#: The generic linac's distance from source to isocentre.
SOURCE_MM = 1000.0
#: The side of a pixel in a photon field's fluence, at the isocentre.
FLUENCE_MM = 1.5
#: The library's generic table, for photons and protons alike.
GENERIC_HU, GENERIC_DENSITY = map(tuple, default_hlut().T)

# The library takes CTs and a table. It is given densities, and a table that leaves them alone.
_UNCHANGED = np.array([[0.0, 0.0], [100.0, 100.0]])
_SETTINGS = {
    # Sampling would add noise to the tails. Dose is followed to 2 cm beyond a field's corner.
    "photons": {
        "engine": "SVDPB",
        "enable_dij_sampling": False,
        "int_conv_resolution": FLUENCE_MM,
        "geometric_lateral_cutoff": 20.0,
    },
    "protons": {"engine": "HongPB", "calc_let": False, "geometric_lateral_cutoff": 35.0},
}
_WIDE_FIELD_MM = 220
# The generic proton machine's energies are up to 5.1 MeV apart.
_NEAREST_ENERGY_MEV = 2.6

#: The library's description of all beams of a plan, with their weights.
type Steering = Any


@dataclass(frozen=True)
class PhotonField:
    isocentre: tuple[float, ...]
    gantry: float
    couch: float
    #: A square of odd side about the beam's axis, indexed by the IEC gantry system's y, then x.
    fluence: NDArray[np.floating]


@contextmanager
def _quietly() -> Iterator[None]:
    """Keep the library on the CPU and off the terminal."""
    pyRadPlan.settings.xp.prefer_gpu = ProgressReporter.console_progress = False
    logging.getLogger("pyRadPlan").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        yield


def to_beam_axes(offsets: NDArray[np.floating], gantry: float) -> NDArray[np.floating]:
    """Turn rows of offsets from the isocentre into: across the beam, along it, to the head."""
    return np.asarray(offsets @ get_beam_rotation_matrix(float(gantry), 0.0))


def photon_beams(fields: Sequence[PhotonField]) -> Steering:
    def beam(field: PhotonField) -> Beam:
        shape = FieldShapeAsMask(energy=6.0, mask=field.fluence, resolution=FLUENCE_MM)
        return Beam(
            radiation_mode="photons",
            gantry_angle=field.gantry,
            couch_angle=field.couch,
            sad=SOURCE_MM,
            iso_center=list(field.isocentre),
            rays=[Ray(beamlets=[shape], ray_pos=np.zeros(3), ray_pos_bev=np.zeros(3))],
        )

    return SteeringInformation(beams=[beam(field) for field in fields])


def proton_spots(
    powers: sitk.Image, target: Mask, gantry: Sequence[float], across_mm: float, along_mm: float
) -> Steering:
    """Place spots of weight 1 whose Bragg peaks cover the target, from each gantry angle."""
    # The library places spots by its generic table, so give it the HU that lead to these powers.
    hu, density = GENERIC_HU[1:], GENERIC_DENSITY[1:]
    ct = pyRadPlan.CT(cube_hu=like(np.interp(voxels_of(powers), density, hu), powers))
    placing = {
        "generator": "IMPT",
        "gantry_angles": list(gantry),
        "couch_angles": [0.0] * len(gantry),
        "bixel_width": across_mm,
        "longitudinal_spot_spacing": along_mm,
    }
    with _quietly():
        plan = _plan("protons", prop_stf=placing)
        return pyRadPlan.generate_stf(ct, _region(ct, like(target.astype(np.uint8), powers)), plan)


def ion_plan_spots(path: Path) -> Steering:
    """Read an RT Ion Plan. A monitor unit counts as the same number of protons at every energy."""
    with _quietly():
        read = DicomImporter(str(path)).load_plan(
            machine=_machine("protons"), particles_per_mu=1e6, energy_tolerance=_NEAREST_ENERGY_MEV
        )
    set_weights(read["stf"], read["weights"])
    return read["stf"]


def set_weights(beams: Steering, weights: NDArray[np.floating]) -> None:
    spots = [spot for beam in beams.beams for ray in beam.rays for spot in ray.beamlets]
    for spot, weight in zip(spots, weights.tolist(), strict=True):
        spot.weight = weight


def influence(beams: Steering, density: sitk.Image, region: Mask) -> list[sparse.csc_array]:
    """For each beam, return the dose of each spot (columns) to each voxel of the region (rows)."""
    with _quietly():
        ct = pyRadPlan.CT(cube_hu=density)
        structures = _region(ct, like(region.astype(np.uint8), density))
        found = _engine(beams, density).calc_dose_influence(ct, structures, beams)
    matrix = found.physical_dose.flat[0][np.flatnonzero(region)]
    return [matrix[:, np.flatnonzero(found.beam_num == n)] for n in range(len(beams.beams))]


def doses(beams: Steering, densities: Sequence[sitk.Image], region: Mask) -> list[Voxels]:
    """Calculate the beams' dose to the region, in each of two or more volumes on one grid.

    A volume holds electron densities for photons, and stopping powers for protons, relative to
    water. They are passed as the phases of one 4D CT, so that each ray is traced only once.
    """
    phases = {"model": "nomScen", "ct_scen_prob": [(n, 1.0) for n in range(len(densities))]}
    mask = like(region.astype(np.uint8), densities[0])
    with _quietly():
        ct = pyRadPlan.CT(cube_hu=sitk.JoinSeries(densities))
        structures = _region(ct, sitk.JoinSeries([mask] * len(densities)))
        result = _engine(beams, mask).calc_dose_forward(ct, structures, beams, None, phases)
    by_phase = result.scenario_quantities["physical_dose"]
    return [voxels_of(dose.values).astype(np.float32) for dose in by_phase]


def spacing_for(beams: Steering, spacing: float) -> float:
    """Return the spacing at which the dose is calculated. For wide photon fields it is coarser."""
    if beams.beams[0].radiation_mode != "photons":
        return spacing
    widest = max(beam.rays[0].beamlets[0].field_width for beam in beams.beams)
    # Tracing needs memory in proportion to the field's area, over a voxel's volume.
    return spacing * math.pow(max(1, widest / _WIDE_FIELD_MM), 2 / 3)


def _engine(beams: Steering, grid: sitk.Image) -> Any:
    mode = beams.beams[0].radiation_mode
    dose_grid, spacing = Grid.from_sitk_image(grid), spacing_for(beams, grid.GetSpacing()[0])
    if spacing > grid.GetSpacing()[0]:
        dose_grid = dose_grid.resample(dict.fromkeys("xyz", spacing))
    settings = _SETTINGS[mode] | {"dose_grid": dose_grid, "hlut": _UNCHANGED}
    return get_engine(_plan(mode, prop_dose_calc=settings))


def _plan(mode: str, **properties: Any) -> Any:
    kind = pyRadPlan.PhotonPlan if mode == "photons" else pyRadPlan.IonPlan
    return kind(radiation_mode=mode, machine=_machine(mode), bio_model="none", **properties)


def _region(ct: Any, mask: sitk.Image) -> Any:
    region = create_voi(name="region", voi_type="TARGET", ct_image=ct, mask=mask)
    return pyRadPlan.StructureSet(ct_image=ct, vois=[region])


@cache
def _machine(mode: str) -> Any:
    return load_from_name(mode, "Generic")
