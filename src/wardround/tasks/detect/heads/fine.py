"""A head of two scales: it finds structures by the encoder's features, and edges by the pixels."""

import torch
from torch import Tensor, nn

from wardround.tasks.detect.heads.centres import (
    STRIDE,
    CentreHead,
    FeatureInlet,
    FeatureMap,
    conv,
    doubled,
    output_layer,
)

_STEM_WIDTH, _FINE_WIDTH, _COARSE_WIDTH = 24, 48, 96


class FineHead(CentreHead):
    side_multiple = 2 * STRIDE

    def __init__(self, feature_width: int, classes: int) -> None:
        super().__init__()
        self.stem = nn.Sequential(conv(1, _STEM_WIDTH, 6, 4), conv(_STEM_WIDTH, _FINE_WIDTH, 3, 2))
        self.down = conv(_FINE_WIDTH, _COARSE_WIDTH, 3, 2)
        self.features = FeatureInlet(feature_width, _COARSE_WIDTH)
        self.coarse = nn.ModuleList(
            conv(_COARSE_WIDTH, _COARSE_WIDTH, dilation=d) for d in (1, 2, 4)
        )
        self.up = nn.Conv2d(_COARSE_WIDTH, _FINE_WIDTH, 1)
        self.fine = nn.ModuleList(conv(_FINE_WIDTH, _FINE_WIDTH) for _ in range(2))
        self.out = output_layer(_FINE_WIDTH, classes)
        self.to(memory_format=torch.channels_last)

    def forward(self, pixels: Tensor, features: FeatureMap) -> Tensor:
        detail = self.stem(pixels * 4 - 1)
        coarse = self.down(detail)
        coarse = coarse + self.features.on_cells(features, coarse.shape[2:])
        for block in self.coarse:
            coarse = coarse + block(coarse)
        fine = detail + doubled(self.up(coarse))
        for block in self.fine:
            fine = fine + block(fine)
        return self.output(fine)
