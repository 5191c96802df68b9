"""Describe a scan's anatomy in a few scanner-independent numbers, to flag unfamiliar scans."""

import numpy as np
import torch
from torch import Tensor

from wardround.imaging.volumes.hounsfield import AIR, tissue_level
from wardround.tasks.synthesize.scans import ConeBeamScan

#: A floor on each number's spread. Bodies vary by about a fifth, even if a few patients do not.
LEAST_SPREAD = 0.2
# Thresholds on a scale where air is 0 and the scan's soft tissue is 1.
_SOLID, _BONE = 0.5, 1.5
_LEAST_BONE_SHARE = 0.005


def descriptor_of(scan: ConeBeamScan) -> Tensor:
    """Return logs of the narrow and median cross-section, wide over narrow, and bone fraction."""
    tissue = tissue_level(scan.hu) - AIR
    solid, bone = (
        (scan.mask & (scan.hu > AIR + share * tissue)).sum((1, 2)) for share in (_SOLID, _BONE)
    )
    areas = (solid[scan.mask.any((1, 2))] + 1) * scan.spacing[1] * scan.spacing[2]
    narrow, usual, wide = np.quantile(areas, [0.1, 0.5, 0.9])
    bone_share = bone.sum() / (solid.sum() + 1) + _LEAST_BONE_SHARE
    return torch.tensor([[narrow, usual, wide / narrow, bone_share]]).log()
