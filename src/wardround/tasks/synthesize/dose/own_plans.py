"""Use a case's own RT Plan or RT Ion Plan, or say why it cannot be used."""

import warnings
from collections.abc import Sequence
from pathlib import Path

import pydicom
from pydicom import Dataset

from wardround.core.errors import InputError, some_of
from wardround.tasks.synthesize.dose import engine
from wardround.tasks.synthesize.dose.density import Radiation
from wardround.tasks.synthesize.dose.fluence import ARC_STEP, fields_of, merged
from wardround.tasks.synthesize.dose.grid import DoseGrid
from wardround.tasks.synthesize.dose.standard_plans import Plan

_IN_THE_BEAM = {
    "NumberOfWedges": "a wedge",
    "NumberOfCompensators": "a compensator",
    "NumberOfBoli": "a bolus",
    "NumberOfBlocks": "a block",
    "NumberOfRangeModulators": "a range modulator",
}
_TILTS = ("TableTopEccentricAngle", "TableTopPitchAngle", "TableTopRollAngle", "GantryPitchAngle")


def own_plan(radiation: Radiation, paths: Sequence[Path], grid: DoseGrid, frame: str) -> Plan:
    """Read the one plan among `paths`. `frame` is the CT's frame of reference, if it has one.

    Raises InputError with the reason if it cannot be calculated.
    """
    if len(paths) > 1:
        raise InputError(f"there are several: {some_of([path.name for path in paths])}")
    (path,) = paths
    try:
        # pydicom's warnings quote values, which may be a patient's.
        with warnings.catch_warnings(action="ignore"):
            plan = pydicom.dcmread(path, force=True)
            beams = _treatment_beams(plan, radiation)
            if frame and plan.get("FrameOfReferenceUID", frame) != frame:
                raise InputError("it was made on another CT, as its frame of reference differs")
            for beam, _ in beams:
                _require_calculable(beam, radiation, grid)
            return _photon_plan(path, plan, beams) if radiation == "photon" else _proton_plan(path)
    except InputError as error:
        raise InputError(f"{path.name}: {error}") from error
    except Exception as error:  # pydicom has no common exception class
        raise InputError(f"{path.name} is cut short, damaged or incomplete ({error!r})") from error


def _treatment_beams(plan: Dataset, radiation: Radiation) -> list[tuple[Dataset, float]]:
    """Return each beam that gives dose, with its monitor units."""
    if len(plan.FractionGroupSequence) > 1:
        raise InputError("it has several fraction groups")
    units = {
        item.ReferencedBeamNumber: float(item.get("BeamMeterset") or 0)
        for item in plan.FractionGroupSequence[0].get("ReferencedBeamSequence") or ()
    }
    listed = plan.get("BeamSequence" if radiation == "photon" else "IonBeamSequence") or ()
    if units.keys() - {beam.BeamNumber for beam in listed}:
        raise EOFError("a beam is missing")
    beams = [(beam, units[beam.BeamNumber]) for beam in listed if units.get(beam.BeamNumber)]
    if not beams:
        raise InputError("it has no beam with monitor units")
    return beams


def _require_calculable(beam: Dataset, radiation: Radiation, grid: DoseGrid) -> None:
    if (kind := beam.RadiationType) != radiation.upper():
        raise InputError(f"its radiation is {kind}, and only photons and protons are calculated")
    for keyword, thing in _IN_THE_BEAM.items():
        if beam.get(keyword):
            raise InputError(f"it has {thing}, which the pencil beam does not model")
    points = beam.get("ControlPointSequence") or beam.IonControlPointSequence
    if len(points) != beam.NumberOfControlPoints:
        raise EOFError("a control point is missing")
    if any(abs(points[0].get(tilt) or 0) > 0.01 for tilt in _TILTS):
        raise InputError("its couch or gantry is tilted")
    if not grid.holds(points[0].IsocenterPosition):
        raise InputError("its isocentre lies outside the scan")


def _photon_plan(path: Path, plan: Dataset, beams: list[tuple[Dataset, float]]) -> Plan:
    positions = {setup.get("PatientPosition") for setup in plan.get("PatientSetupSequence") or ()}
    if positions != {"HFS"}:
        raise InputError("it does not say that the patient lies head first and supine")
    fields = merged([field for beam, units in beams for field in fields_of(beam, units)])
    if not fields:
        raise InputError("its fields are shut")
    text = f"{path.name}, with its leaves, jaws and monitor units, on a generic 6 MV linac"
    if len(fields) > len(beams):
        text += f", and with arcs as fixed fields every {ARC_STEP}\N{DEGREE SIGN}"
    return Plan(engine.photon_beams(fields), text)


def _proton_plan(path: Path) -> Plan:
    try:
        beams = engine.ion_plan_spots(path)
    except (ValueError, NotImplementedError) as error:
        raise InputError(f"{engine.NAME} refuses it ({str(error).rstrip('.')})") from error
    return Plan(beams, f"{path.name}, with each spot at the generic machine's nearest energy")
