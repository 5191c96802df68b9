"""Tell a pair whose cone-beam scan and CT have changed places. Soft tissue is more even in a CT."""

import numpy as np

from wardround.imaging.volumes.geometry import Voxels
from wardround.tasks.synthesize.scans import ConeBeamScan, Reference

#: True pairs have had an unevenness of at most 0.7, and swapped ones so of at least 1.4.
SWAPPED_ABOVE, TRUE_BELOW = 1.3, 0.8
_SLICES = 16


def unevenness_of(scan: ConeBeamScan, reference: Reference) -> float:
    """How widely soft tissue's values spread in the CT, as a multiple of that in the CBCT."""
    step = slice(None, None, max(1, len(scan.hu) // _SLICES))
    tissue = reference.mask[step] & (scan.hu[step] > -550) & (reference.hu[step] > -550)

    def spread(hu: Voxels) -> float:
        values = hu[step][tissue]
        # The 3 HU keep an even phantom from being judged by its noise alone.
        return float(np.hypot(np.quantile(np.abs(values - np.median(values)), 0.25), 3))

    return spread(reference.hu) / spread(scan.hu) if tissue.any() else 1.0
