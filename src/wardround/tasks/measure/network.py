"""A small U-Net, which gives a square picture each class's logits at half its size."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# Most pixels are background, so start from a probability of about 5%.
_FIRST_LOGIT = -3.0
# Without this, small structures are learnt late, as the last layer's weights must first grow.
_LOGIT_GAIN = 4
_CHANNELS_IN_GROUP = 8
_CELL = 4
_WIDTH_BY_LEVEL = (1, 2, 3, 4, 6)


def _conv(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Sequential:
    """GroupNorm, unlike BatchNorm, mixes no patients and has no statistics that differ by site."""
    padding = (size - stride + 1) // 2
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, padding, bias=False),
        nn.GroupNorm(outputs // _CHANNELS_IN_GROUP, outputs),
        nn.ReLU(inplace=True),
    )


class UNet(nn.Module):
    """The first level has `width` channels for each cell of four by four pixels.

    Convolutions on single pixels would take most of the time. Instead, each cell predicts two by
    two logits, and those are interpolated, which places a smooth edge to a fraction of a pixel.
    """

    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        widths = [width * factor for factor in _WIDTH_BY_LEVEL]
        self.stem = _conv(1, widths[0], 2 * _CELL, _CELL)
        self.down = nn.ModuleList(_conv(fine, coarse, 3, 2) for fine, coarse in pairwise(widths))
        self.deepen = nn.ModuleList(_conv(width, width) for width in widths[1:])
        self.narrow = nn.ModuleList(
            nn.Conv2d(coarse, fine, 1, bias=False) for fine, coarse in pairwise(widths)
        )
        self.up = nn.ModuleList(_conv(width, width) for width in widths[:-1])
        self.logits = nn.Conv2d(widths[0], 4 * classes, 1)
        nn.init.normal_(self.logits.weight, std=0.01)
        nn.init.zeros_(self.logits.get_parameter("bias"))
        self.to(memory_format=torch.channels_last)

    def kernels(self) -> list[Tensor]:
        """The weights of the inner convolutions, which Muon trains."""
        inner = (self.down, self.deepen, self.narrow, self.up)
        return [weight for layers in inner for weight in layers.parameters() if weight.ndim == 4]

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """From batch x 1 x side x side grey values, return the logits and a descriptor of each."""
        centred = pixels - pixels.mean((2, 3), keepdim=True)
        # This is the standard deviation, for which `torch.std` takes ten times as long.
        spread = (centred.square().sum((2, 3), True) / (pixels.shape[2] ** 2 - 1)).sqrt()
        levels = [self.stem(centred / (spread + 0.02))]
        for down, deepen in zip(self.down, self.deepen, strict=True):
            halved = down(levels[-1])
            levels.append(halved + deepen(halved))
        features, decoded = levels.pop(), []
        for narrow, up in zip(self.narrow[::-1], self.up[::-1], strict=True):
            joined = levels.pop() + F.interpolate(narrow(features), scale_factor=2, mode="bilinear")
            features = up(joined)
            decoded.append(features)
        logits = _FIRST_LOGIT + _LOGIT_GAIN * F.pixel_shuffle(self.logits(features), 2).float()
        return logits, _descriptor(decoded[0].detach().float(), logits.detach())


def _descriptor(coarse: Tensor, logits: Tensor) -> Tensor:
    """Describe a picture by how its coarse features vary, and by how unsure the network is.

    Finer features, and means, respond much the same to another modality or a turned image.
    """
    chances = logits.sigmoid().flatten(1)
    doubt = ((chances * (1 - chances)).sum(1, True) + 1) / (chances.sum(1, True) + 1)
    # Repeated, so that this one number has a ninth of the weight in the distance.
    return torch.cat([coarse.std((2, 3)), doubt.log().expand(-1, coarse.shape[1] // 8)], 1)
