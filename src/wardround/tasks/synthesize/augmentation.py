"""Make a cone-beam scan look as if another scanner had taken it."""

import torch
from torch import Tensor
from torch.nn import functional

_UNCHANGED_SHARE = 0.2


def as_another_scanner(cbct: Tensor, ct: Tensor) -> Tensor:
    """Give each patch random artefacts. Inputs are densities, as (patch, slice, row, column)."""
    count, _, *size = cbct.shape
    changed = (torch.rand(count, 1, 1, 1, device=cbct.device) > _UNCHANGED_SHARE).float()

    def amount(low: float, high: float) -> Tensor:
        return torch.empty_like(changed).uniform_(low, high) * changed

    def upsampled(coarse: Tensor) -> Tensor:
        return functional.interpolate(coarse, size, mode="bilinear")

    # Scatter depends on how much body surrounds a voxel, both nearby and further away.
    body = functional.adaptive_avg_pool2d((cbct.mean(1, keepdim=True) > 0.5).float(), 12)
    near = functional.avg_pool2d(body, 3, 1, 1, count_include_pad=False)
    far = upsampled(functional.avg_pool2d(near, 7, 1, 3))
    near = upsampled(near)
    shading = upsampled(torch.randn(count, 1, 3, 3, device=cbct.device))

    scan = cbct.lerp(ct, amount(-0.3, 0.5))  # more or less of this scanner's own artefacts
    scan = scan + amount(-0.25, 0.25) * (scan - 1.1).relu()  # bone at another tube voltage
    cupping = amount(-0.2, 0.2) * (near - 0.7) + amount(-0.2, 0.2) * (far - 0.5)
    scan = scan * (1 + amount(-0.08, 0.08) + cupping + amount(0, 0.04) * shading)
    scan = scan + amount(-0.12, 0.12) * near * (1 - scan).clamp(0, 1)  # haze in air
    blurred = functional.avg_pool2d(scan, 3, 1, 1, count_include_pad=False)
    scan = scan.lerp(blurred, amount(-0.25, 0.25))
    return (scan + 0.03 * amount(0, 1) ** 2 * torch.randn_like(scan)).relu()
