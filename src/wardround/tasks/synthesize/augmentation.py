"""Make a cone-beam scan look as if another scanner had taken it."""

import torch
from torch import Tensor
from torch.nn import functional

_UNCHANGED_SHARE = 0.2


def as_another_scanner(
    cbct: Tensor, ct: Tensor, generator: torch.Generator | None = None
) -> Tensor:
    """Give each patch random artefacts. Inputs are densities, as (patch, slice, row, column)."""
    count, _, *size = cbct.shape

    def uniform(low: float, high: float) -> Tensor:
        return cbct.new_empty(count, 1, 1, 1).uniform_(low, high, generator=generator)

    def noise(*shape: int) -> Tensor:
        return cbct.new_empty(shape).normal_(generator=generator)

    changed = (uniform(0, 1) > _UNCHANGED_SHARE).float()

    def amount(low: float, high: float) -> Tensor:
        return uniform(low, high) * changed

    def upsampled(coarse: Tensor) -> Tensor:
        return functional.interpolate(coarse, size, mode="bilinear")

    # Scatter depends on how much body surrounds a voxel, both nearby and further away.
    body = functional.adaptive_avg_pool2d((cbct.mean(1, keepdim=True) > 0.5).float(), 12)
    near = functional.avg_pool2d(body, 3, 1, 1, count_include_pad=False)
    far = upsampled(functional.avg_pool2d(near, 7, 1, 3))
    near = upsampled(near)
    shading = upsampled(noise(count, 1, 3, 3))

    scan = cbct.lerp(ct, amount(-0.3, 0.5))  # more or less of this scanner's own artefacts
    scan = scan + amount(-0.25, 0.25) * (scan - 1.1).relu()  # bone at another tube voltage
    cupping = amount(-0.2, 0.2) * (near - 0.7) + amount(-0.2, 0.2) * (far - 0.5)
    scan = scan * (1 + amount(-0.08, 0.08) + cupping + amount(0, 0.04) * shading)
    scan = scan + amount(-0.12, 0.12) * near * (1 - scan).clamp(0, 1)  # haze in air
    scan = scan.lerp(_blurred(scan), amount(-0.25, 0.25))
    return scan.addcmul_(0.03 * amount(0, 1) ** 2, noise(*scan.shape)).relu_()


def _blurred(images: Tensor) -> Tensor:
    """Average over 3 x 3 pixels. On a CPU, `avg_pool2d` takes several times as long."""
    padded = functional.pad(images, (1, 1, 1, 1), mode="replicate")
    rows = padded[..., :-2, :] + padded[..., 1:-1, :] + padded[..., 2:, :]
    return (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9
