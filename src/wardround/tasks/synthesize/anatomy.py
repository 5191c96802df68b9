"""A few numbers that say what part of a body a scan shows, whichever scanner made it."""

import numpy as np
import torch
from torch import Tensor

from wardround.imaging.volumes.hounsfield import AIR, tissue_level
from wardround.tasks.synthesize.scans import ConeBeamScan

#: Bodies differ by about a fifth in each number, however alike a few validation patients are.
LEAST_SPREAD = 0.2
# As shares of the scan's own soft tissue above air.
_SOLID, _BONE = 0.5, 1.5
_LEAST_BONE_SHARE = 0.005


def descriptor_of(scan: ConeBeamScan) -> Tensor:
    """Logarithms of the narrow and the usual cross-section, of their range, and of the bone."""
    tissue = tissue_level(scan.hu) - AIR
    solid, bone = (
        (scan.mask & (scan.hu > AIR + share * tissue)).sum((1, 2)) for share in (_SOLID, _BONE)
    )
    areas = (solid[scan.mask.any((1, 2))] + 1) * scan.spacing[1] * scan.spacing[2]
    narrow, usual, wide = np.quantile(areas, [0.1, 0.5, 0.9])
    bone_share = bone.sum() / (solid.sum() + 1) + _LEAST_BONE_SHARE
    return torch.tensor([[narrow, usual, wide / narrow, bone_share]]).log()
