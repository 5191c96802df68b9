"""Pix2Pix (Isola and others, 2017): a U-Net that goes down to one pixel, and a PatchGAN."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional

_DROPOUT_BLOCKS = 3


def _initialised(layer: nn.Conv2d | nn.ConvTranspose2d) -> nn.Module:
    nn.init.normal_(layer.weight, std=0.02)
    return layer


def _down(inputs: int, outputs: int, *, normalised: bool, stride: int = 2) -> nn.Sequential:
    return nn.Sequential(
        _initialised(nn.Conv2d(inputs, outputs, 4, stride, 1, bias=not normalised)),
        nn.BatchNorm2d(outputs) if normalised else nn.Identity(),
        nn.LeakyReLU(0.2, inplace=True),
    )


def _up(inputs: int, outputs: int, *, dropout: bool) -> nn.Sequential:
    return nn.Sequential(
        _initialised(nn.ConvTranspose2d(inputs, outputs, 4, 2, 1, bias=False)),
        nn.BatchNorm2d(outputs),
        nn.Dropout(0.5) if dropout else nn.Identity(),
        nn.ReLU(inplace=True),
    )


class Generator(nn.Module):
    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        widths = [width * min(2**level, 8) for level in range(size.bit_length() - 1)]
        self.down = nn.ModuleList(
            # The innermost block has one pixel, which a batch of one could not normalise.
            _down(inputs, outputs, normalised=0 < level < len(widths) - 1)
            for level, (inputs, outputs) in enumerate(pairwise([1, *widths]))
        )
        back = widths[::-1]
        self.up = nn.ModuleList(
            _up(inputs * (2 if level else 1), outputs, dropout=level < _DROPOUT_BLOCKS)
            for level, (inputs, outputs) in enumerate(pairwise(back))
        )
        self.out = _initialised(nn.ConvTranspose2d(2 * width, 1, 4, 2, 1))

    def forward(self, cbct: Tensor) -> Tensor:
        """From 0 to 1 in, and from -1 to 1 out."""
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

    def loss(self, cbct: Tensor, ct: Tensor, *, as_real: bool) -> Tensor:
        pair = torch.cat([cbct, ct], 1).contiguous(memory_format=torch.channels_last)
        logits = self.blocks(pair).float()
        return functional.binary_cross_entropy_with_logits(logits, torch.full_like(logits, as_real))
