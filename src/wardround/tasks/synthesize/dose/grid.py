"""The grid on which dose is calculated. It lies in the planning CT's frame, as plans do."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, Self

import numpy as np
import SimpleITK as sitk
from numpy.typing import NDArray
from scipy import ndimage

from wardround.imaging.volumes.geometry import Mask, bounds, like, spacing_zyx, voxels_of

SPACING_MM = 3.0


@dataclass(frozen=True)
class DoseGrid:
    #: An empty image with the grid's geometry, along the patient's axes.
    image: sitk.Image
    #: From the planning CT's frame to the cone-beam scan's.
    to_scan: sitk.Transform

    @classmethod
    def around(cls, body: Mask, scan: sitk.Image, to_ct: sitk.Transform | None) -> Self:
        """Return a grid that holds the scan's `body`, with a rim of air."""
        to_ct = to_ct or sitk.Transform()
        ends = [(side.start - 0.5, side.stop - 0.5) for side in bounds(body)[::-1]]
        corners = [
            to_ct.TransformPoint(scan.TransformContinuousIndexToPhysicalPoint(corner))
            for corner in product(*ends)
        ]
        size = np.ceil(np.ptp(corners, 0) / SPACING_MM).astype(int) + 2
        image = sitk.Image(size.tolist(), sitk.sitkUInt8)
        image.SetSpacing([SPACING_MM] * 3)
        image.SetOrigin((np.min(corners, 0) - SPACING_MM / 2).tolist())
        return cls(image, to_ct.GetInverse())

    def averaged(self, values: NDArray[Any], source: sitk.Image, *, on_scan: bool) -> sitk.Image:
        """Bring values from the source's grid onto this one. Beyond the source they are 0.

        `on_scan` says that the source is in the cone-beam scan's frame, and not in the CT's.
        """
        # Sampling a fine grid would hit or miss thin bone, so first blur it to a voxel's width.
        widths = np.square(SPACING_MM / np.array(spacing_zyx(source)))
        blurred = ndimage.gaussian_filter(
            values.astype(np.float32), np.sqrt((widths - 1).clip(min=0) / 12)
        )
        transform = self.to_scan if on_scan else sitk.Transform()
        return sitk.Resample(like(blurred, source), self.image, transform, sitk.sitkLinear, 0.0)

    def covered(self, mask: Mask, source: sitk.Image, *, on_scan: bool) -> Mask:
        """Return the voxels that are at least half inside a mask."""
        return voxels_of(self.averaged(mask, source, on_scan=on_scan)) >= 0.5

    def holds(self, point: Sequence[float]) -> bool:
        index = np.array(self.image.TransformPhysicalPointToContinuousIndex([*map(float, point)]))
        return bool(((index >= 0) & (index <= np.subtract(self.image.GetSize(), 1))).all())

    def points(self, mask: Mask) -> NDArray[np.float64]:
        """Return a row of x, y and z for each voxel of the mask."""
        return np.asarray(np.argwhere(mask)[:, ::-1] * SPACING_MM + self.image.GetOrigin())


def widened(mask: Mask) -> Mask:
    """Add a voxel on every side of the mask."""
    wider: Mask = ndimage.maximum_filter(mask, 3)
    return wider
