"""Find what a user must be told about a cone-beam scan, such as that slices are blank."""

import numpy as np

from wardround.imaging.volumes.geometry import Voxels
from wardround.imaging.volumes.hounsfield import lifted_air, without_haze
from wardround.tasks.synthesize.scans import ConeBeamScan, Reference

_BLANK = "Slices through the body are blank, so the result is wrong there"
_LIFTED = "Air reads far above -1000 HU, so check the scanner's calibration"
_STRETCHED = "Air read near -500 HU, so all values were scaled to put it at -1000"
_TISSUE_ABOVE = -500


def blank_slices(hu: Voxels) -> int:
    """Count the slices without any tissue that lie between slices with some."""
    shown = np.flatnonzero(without_haze(hu).max((1, 2)) > _TISSUE_ABOVE)
    return int(np.ptp(shown)) + 1 - len(shown) if len(shown) else 0


def flaws_of(scan: ConeBeamScan) -> list[str]:
    found = {
        _BLANK: blank_slices(scan.hu) > 0,
        _LIFTED: lifted_air(scan.hu) is not None,
        _STRETCHED: scan.was_stretched,
    }
    return [*scan.stored.notes, *(flaw for flaw, holds in found.items() if holds)]


def notes_on_ct(ct: Reference) -> list[str]:
    return [f"{note} (the planning CT)" for note in ct.stored.notes]
