"""Add up what the jaws and leaves of a photon beam in an RT Plan let through."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from wardround.tasks.synthesize.dose.engine import FLUENCE_MM, PhotonField

#: An arc is calculated as fixed fields that are this many degrees apart.
ARC_STEP = 24
# Half the diagonal of the largest field, which is 40 cm wide.
_HALF = round(285 / FLUENCE_MM)
# The leaves move between two control points, so they are looked at this often in a beam.
_LOOKS = 100
_ANGLES = {
    "gantry": "GantryAngle",
    "collimator": "BeamLimitingDeviceAngle",
    "couch": "PatientSupportAngle",
}

type Floats = NDArray[np.float64]


@dataclass(frozen=True)
class _Setting:
    """The machine at a control point."""

    gantry: float
    collimator: float
    couch: float
    #: The share of the beam's monitor units that has been given.
    given: float
    #: For each pair of jaws or bank of leaves: a row for each side, and a column for each pair.
    positions: Mapping[str, Floats]


def fields_of(beam: Dataset, monitor_units: float) -> list[PhotonField]:
    """Return one field for a fixed beam, and one for each sector of an arc."""
    settings = list(_settings(beam))
    edges = {
        device.RTBeamLimitingDeviceType: np.array(device.LeafPositionBoundaries, float)
        for device in beam.BeamLimitingDeviceSequence
        if device.RTBeamLimitingDeviceType.startswith("MLC")
    }
    is_arc = len({setting.gantry for setting in settings}) > 1
    sums: dict[tuple[float, float], Floats] = {}
    for first, second in pairwise(settings):
        if (share := second.given - first.given) <= 0:
            continue
        looks = int(np.ceil(share * _LOOKS))
        for fraction in (np.arange(looks) + 0.5) / looks:
            now = _between(first, second, fraction)
            gantry = round(now.gantry / ARC_STEP) * ARC_STEP % 360 if is_arc else now.gantry
            passed = _aperture(now, edges) * (monitor_units * share / looks)
            sums[gantry, now.couch] = sums.get((gantry, now.couch), 0) + passed
    isocentre = tuple(map(float, beam.ControlPointSequence[0].IsocenterPosition))
    return [PhotonField(isocentre, *angles, fluence) for angles, fluence in sums.items()]


def merged(fields: list[PhotonField]) -> list[PhotonField]:
    """Join the fields that share a direction, and crop each to the square that is open."""
    joined: dict[tuple[float, ...], PhotonField] = {}
    for field in fields:
        key = (*field.isocentre, field.gantry, field.couch)
        earlier = joined[key].fluence if key in joined else 0
        joined[key] = replace(field, fluence=field.fluence + earlier)
    cropped = []
    for field in (field for field in joined.values() if field.fluence.any()):
        rim = max(0, _HALF - int(abs(np.argwhere(field.fluence) - _HALF).max()) - 1)
        square = slice(rim, 2 * _HALF + 1 - rim)
        cropped.append(replace(field, fluence=field.fluence[square, square]))
    return cropped


def _settings(beam: Dataset) -> Iterator[_Setting]:
    """A control point lists only what has changed since the one before."""
    angles: dict[str, float] = {}
    positions: dict[str, Floats] = {}
    for point in beam.ControlPointSequence:
        angles |= {name: float(point[tag].value) for name, tag in _ANGLES.items() if tag in point}
        for device in point.get("BeamLimitingDevicePositionSequence") or ():
            sides = np.array(device.LeafJawPositions, float).reshape(2, -1)
            positions = positions | {device.RTBeamLimitingDeviceType: sides}
        given = float(point.CumulativeMetersetWeight) / float(beam.FinalCumulativeMetersetWeight)
        yield _Setting(**angles, given=given, positions=positions)


def _between(first: _Setting, second: _Setting, fraction: float) -> _Setting:
    turn = (second.gantry - first.gantry + 180) % 360 - 180
    positions = {
        name: sides + fraction * (second.positions[name] - sides)
        for name, sides in first.positions.items()
    }
    return replace(first, gantry=first.gantry + fraction * turn, positions=positions)


def _aperture(setting: _Setting, edges: Mapping[str, Floats]) -> Floats:
    """Return how much of each pixel is open, from 0 to 1, in the axes of the gantry."""
    y, x = (axis * FLUENCE_MM for axis in np.ogrid[-_HALF : _HALF + 1, -_HALF : _HALF + 1])
    cos, sin = np.cos(np.radians(setting.collimator)), np.sin(np.radians(setting.collimator))
    x, y = cos * x + sin * y, cos * y - sin * x
    opening = np.ones(x.shape)
    for name, (low, high) in setting.positions.items():
        travel, across = (x, y) if "X" in name else (y, x)
        if name in edges:
            # Beyond the outer leaves, the field is shut.
            leaf = np.searchsorted(edges[name], across, "right")
            low, high = np.pad(low, 1)[leaf], np.pad(high, 1)[leaf]
        overlap = np.minimum(high, travel + FLUENCE_MM / 2) - np.maximum(
            low, travel - FLUENCE_MM / 2
        )
        opening *= overlap.clip(min=0) / FLUENCE_MM
    return opening
