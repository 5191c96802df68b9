"""Small U-Nets that correct the middle one of a few neighbouring slices.

They work in density: 0 for air and 1 for water. They have no normalisation layer, so the result of
one depends neither on the batch nor on how much of the slice is shown.
"""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

NEIGHBOURS = 2
_OUTPUT_SCALE = 0.25
_TYPICAL_ERROR = 0.03
_COARSE_SIDE, _COARSE_LEVELS = 32, 4
_MAX_LOG_GAIN = 1.5
# How far a block's two convolutions see, and the last one.
_BLOCK_REACH, _OUT_REACH = 2, 1

#: Some rows and columns of a slice.
type Window = tuple[slice, ...]


class _Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(width, width, 3, padding=1)
        self.second = nn.Conv2d(width, width, 3, padding=1)
        self.second.weight.data *= 0.3  # start near the identity

    def forward(self, features: Tensor) -> Tensor:
        change: Tensor = self.second(self.first(features).relu_())
        return change.add_(features)


class _UNet(nn.Module):
    def __init__(self, width: int, levels: int, inputs: int, outputs: int) -> None:
        super().__init__()
        widths = [width * (2, 3, 4, 6)[min(level, 3)] // 2 for level in range(levels)]
        self.stem = nn.Conv2d(inputs, width, 3, padding=1)
        self.encode = nn.ModuleList(map(_Block, widths))
        self.down = nn.ModuleList(nn.Conv2d(a, b, 2, stride=2) for a, b in pairwise(widths))
        self.up = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in pairwise(widths))
        self.decode = nn.ModuleList(map(_Block, widths[:-1]))
        self.out = nn.Conv2d(width, outputs, 3, padding=1)
        self.out.weight.data *= 0.1
        assert self.out.bias is not None
        nn.init.zeros_(self.out.bias)

    def inner_kernels(self) -> list[Tensor]:
        inner = (self.encode, self.down, self.up, self.decode)
        return [p for layers in inner for p in layers.parameters() if p.ndim == 4]

    def outputs(self, slices: Tensor, *more: Tensor, window: Window | None = None) -> Tensor:
        """With a `window`, return only that part. The decoder then skips what it does not need."""
        from_water = slices - 1
        # The second input magnifies soft tissue, whose contrast is a hundredth of bone's.
        soft = torch.tanh(5 * from_water[:, NEIGHBOURS, None])
        inputs = torch.cat([2 * from_water, soft, *more], 1)
        features = self.encode[0](self.stem(inputs.contiguous(memory_format=torch.channels_last)))
        skips = []
        for down, encode in zip(self.down, self.encode[1:], strict=True):
            skips.append(features)
            features = encode(down(features))
        # The part of each level that the decoder works on. The last is the current level's.
        held = _needed(window, len(skips)) if window else []
        if held:
            features = _cut(features, _halved(held[-1]))
        for up, decode in zip(self.up[::-1], self.decode[::-1], strict=True):
            skip = _cut(skips.pop(), held[-1] if held else None)
            features = decode(functional.interpolate(up(features), scale_factor=2).add_(skip))
            if len(held) > 1:
                outer = held.pop()
                features = _cut(features, _within(_halved(held[-1]), outer))
        outputs: Tensor = self.out(features).float()
        return _cut(outputs, window and _within(window, held[0]))


def _needed(window: Window, levels: int) -> list[Window]:
    """Return, for each level from the finest, the part on which the window's result depends."""
    needed, reach = [], _OUT_REACH + _BLOCK_REACH
    for _ in range(levels):
        # Even ends, so that each pixel of the next level is either all inside or all outside.
        ends = ((max(0, side.start - reach), side.stop + reach + 1) for side in window)
        needed.append(tuple(slice(start // 2 * 2, stop // 2 * 2) for start, stop in ends))
        window, reach = _halved(needed[-1]), _BLOCK_REACH
    return needed


def _cut(images: Tensor, window: Window | None) -> Tensor:
    return images[..., window[0], window[1]] if window else images


def _halved(window: Window) -> Window:
    return tuple(slice(side.start // 2, side.stop // 2) for side in window)


def _within(inner: Window, outer: Window) -> Window:
    """Count `inner` from the corner of `outer`."""
    pairs = zip(inner, outer, strict=True)
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in pairs)


class Corrector(_UNet):
    #: How many tensors `forward` returns.
    results = 2

    def __init__(self, width: int, levels: int, more_inputs: int = 0) -> None:
        super().__init__(width, levels, 2 * NEIGHBOURS + 2 + more_inputs, 2)

    def forward(
        self, slices: Tensor, *more: Tensor, window: Window | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return the middle slice's correction, and the expected absolute error after it."""
        correction, log_error = self.outputs(slices, *more, window=window).unbind(1)
        return correction * _OUTPUT_SCALE, _TYPICAL_ERROR * log_error.clamp(-5, 5).exp()


class TwoStages(nn.Module):
    """One U-Net finds a gain from a coarse view of the whole slice, and one corrects the rest."""

    results = 3

    def __init__(self, width: int, levels: int) -> None:
        super().__init__()
        self.shading = _UNet(8 * math.ceil(width / 16), _COARSE_LEVELS, 2 * NEIGHBOURS + 2, 1)
        self.detail = Corrector(width, levels, more_inputs=1)

    def inner_kernels(self) -> list[Tensor]:
        return self.shading.inner_kernels() + self.detail.inner_kernels()

    def log_gain(self, coarse: Tensor) -> Tensor:
        return _MAX_LOG_GAIN * torch.tanh(self.shading.outputs(coarse) * _OUTPUT_SCALE)

    def forward(
        self, slices: Tensor, window: Window | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the correction to add after the gain, the expected error, and the gain."""
        coarse = self.log_gain(coarse_view(slices))
        log_gain = functional.interpolate(coarse, slices.shape[2:], mode="bilinear")
        # The second stage is told the gain, since errors are larger where the shading was strong.
        correction, expected = self.detail(slices * log_gain.exp(), log_gain, window=window)
        return correction, expected, _cut(log_gain[:, 0], window).exp()


def coarse_view(slices: Tensor) -> Tensor:
    """Shrink whole slices to one small square, so that a trunk looks no larger than a head."""
    # This averages much as antialiasing would, and can be exported for any size of slice.
    samples = functional.interpolate(slices, (3 * _COARSE_SIDE,) * 2, mode="bilinear")
    return functional.avg_pool2d(samples, 3)
