"""Pix2Pix (Isola and others, 2017): a U-Net that goes down to one pixel, and a PatchGAN."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

_DROPOUT_BLOCKS = 3
# The innermost blocks have at most 8 by 8 pixels. At that size a CPU's convolution spends most of
# its time reordering weights, so they use a matrix product instead.
_INNER_BLOCKS = 3


class _InnerConv(nn.Conv2d):
    """`Conv2d`, computed on a CPU as one matrix product."""

    def forward(self, features: Tensor) -> Tensor:
        if not features.is_cpu:
            return super().forward(features)
        windows = functional.unfold(features, 4, padding=1, stride=2).mT
        pixels = functional.linear(windows.contiguous(), self.weight.flatten(1), self.bias)
        return torch.unflatten(pixels.mT, 2, [side // 2 for side in features.shape[2:]])


class _InnerTransposedConv(nn.ConvTranspose2d):
    """`ConvTranspose2d`, computed on a CPU as one matrix product."""

    def forward(self, features: Tensor, output_size: list[int] | None = None) -> Tensor:
        if not features.is_cpu:
            return super().forward(features)
        windows = features.flatten(2).mT.contiguous() @ self.weight.flatten(1)
        size = (2 * features.shape[2], 2 * features.shape[3])
        pixels = functional.fold(windows.mT, size, 4, padding=1, stride=2)
        return pixels.contiguous(memory_format=torch.channels_last)


def _initialised(layer: nn.Conv2d | nn.ConvTranspose2d) -> nn.Module:
    nn.init.normal_(layer.weight, std=0.02)
    if not isinstance(layer, _InnerConv | _InnerTransposedConv):
        layer.weight.data = layer.weight.data.to(memory_format=torch.channels_last)
    return layer


def _down(
    inputs: int, outputs: int, *, normalised: bool, inner: bool = False, stride: int = 2
) -> nn.Sequential:
    kind = _InnerConv if inner else nn.Conv2d
    return nn.Sequential(
        _initialised(kind(inputs, outputs, 4, stride, 1, bias=not normalised)),
        nn.BatchNorm2d(outputs) if normalised else nn.Identity(),
        nn.LeakyReLU(0.2, inplace=True),
    )


def _up(inputs: int, outputs: int, *, dropout: bool, inner: bool) -> nn.Sequential:
    kind = _InnerTransposedConv if inner else nn.ConvTranspose2d
    return nn.Sequential(
        _initialised(kind(inputs, outputs, 4, 2, 1, bias=False)),
        nn.BatchNorm2d(outputs),
        nn.Dropout(0.5) if dropout else nn.Identity(),
        nn.ReLU(inplace=True),
    )


class Generator(nn.Module):
    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        depth = size.bit_length() - 1
        widths = [width * min(2**level, 8) for level in range(depth)]
        self.down = nn.ModuleList(
            # The innermost block has one pixel, which a batch of one could not normalise.
            _down(a, b, normalised=0 < level < depth - 1, inner=level >= depth - _INNER_BLOCKS)
            for level, (a, b) in enumerate(pairwise([1, *widths]))
        )
        self.up = nn.ModuleList(
            _up(2 * a if n else a, b, dropout=n < _DROPOUT_BLOCKS, inner=n < _INNER_BLOCKS)
            for n, (a, b) in enumerate(pairwise(widths[::-1]))
        )
        self.out = _initialised(nn.ConvTranspose2d(2 * width, 1, 4, 2, 1))

    def forward(self, cbct: Tensor) -> Tensor:
        """Map cone-beam slices in [0, 1] to CT slices in [-1, 1]."""
        skips, features = [], cbct
        for block in self.down:
            features = block(features)
            skips.append(features)
        for block, skip in zip(self.up, skips[-2::-1], strict=True):
            features = torch.cat([block(features), skip], 1)
        return torch.tanh(self.out(features).float())


class Discriminator(nn.Module):
    """Each output judges a patch of 70 by 70 pixels."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.blocks = nn.Sequential(
            _down(2, width, normalised=False),
            _down(width, 2 * width, normalised=True),
            _down(2 * width, 4 * width, normalised=True),
            _down(4 * width, 8 * width, normalised=True, stride=1),
            _initialised(nn.Conv2d(8 * width, 1, 4, 1, 1)),
        )

    def forward(self, cbct: Tensor, ct: Tensor) -> Tensor:
        """Return for each patch the logit that the CT is real."""
        pair = torch.cat([cbct, ct], 1).contiguous(memory_format=torch.channels_last)
        logits: Tensor = self.blocks(pair).float()
        return logits
