"""A small U-Net that corrects the middle one of a few neighbouring slices.

It works in density: 0 for air and 1 for water. It has no normalisation layer, so a voxel's result
depends neither on the batch nor on how much of the slice is shown.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

NEIGHBOURS = 2
_OUTPUT_SCALE = 0.25
_TYPICAL_ERROR = 0.03


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.second = nn.Conv2d(width, width, 3, padding=1)
        self.second.weight.data *= 0.3  # start near the identity

    def forward(self, features: Tensor) -> Tensor:
        change: Tensor = self.second(self.first(features).relu_())
        return change.add_(features)


class Corrector(nn.Module):
    def __init__(self, width: int, levels: int) -> None:
        super().__init__()
        widths = [width * (2, 3, 4, 6)[min(level, 3)] // 2 for level in range(levels)]
        self.stem = nn.Conv2d(2 * NEIGHBOURS + 2, width, 3, padding=1)
        self.encode = nn.ModuleList(map(_Block, widths))
        self.down = nn.ModuleList(nn.Conv2d(a, b, 2, stride=2) for a, b in pairwise(widths))
        self.up = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in pairwise(widths))
        self.decode = nn.ModuleList(map(_Block, widths[:-1]))
        self.out = nn.Conv2d(width, 2, 3, padding=1)
        self.out.weight.data *= 0.1
        assert self.out.bias is not None
        nn.init.zeros_(self.out.bias)

    def inner_kernels(self) -> list[Tensor]:
        inner = (self.encode, self.down, self.up, self.decode)
        return [p for layers in inner for p in layers.parameters() if p.ndim == 4]

    def forward(self, slices: Tensor) -> tuple[Tensor, Tensor]:
        """Return the middle slice's correction, and the expected absolute error after it."""
        from_water = slices - 1
        # The second input magnifies soft tissue, whose contrast is a hundredth of bone's.
        soft = torch.tanh(5 * from_water[:, NEIGHBOURS, None])
        inputs = torch.cat([2 * from_water, soft], 1)
        features = self.encode[0](self.stem(inputs.contiguous(memory_format=torch.channels_last)))
        skips = []
        for down, encode in zip(self.down, self.encode[1:], strict=True):
            skips.append(features)
            features = encode(down(features))
        for up, decode in zip(self.up[::-1], self.decode[::-1], strict=True):
            features = decode(functional.interpolate(up(features), scale_factor=2) + skips.pop())
        correction, log_error = self.out(features).float().unbind(1)
        return correction * _OUTPUT_SCALE, _TYPICAL_ERROR * log_error.clamp(-5, 5).exp()
