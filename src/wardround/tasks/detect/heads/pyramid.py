"""The default head: a small U-Net whose coarsest scale sees the whole scan.

A structure is told by its neighbours, and its edges by the pixels. An encoder's features may join
at the middle scale. The head then also learns to do without them, which makes a glimpse cheap.
"""

import torch
from torch import Tensor, nn

from wardround.tasks.detect.heads.centres import (
    STRIDE,
    CentreHead,
    FeatureInlet,
    FeatureMap,
    Residual,
    conv,
    doubled,
    output_layer,
)
from wardround.tasks.detect.heads.refiner import Refiner

_SHARE_WITHOUT_FEATURES = 0.5


class PyramidHead(CentreHead):
    side_multiple = 4 * STRIDE

    def __init__(
        self, feature_width: int | None, classes: int, width: int, refiner: Refiner | None
    ) -> None:
        super().__init__()
        stem, fine, middle, coarse = width // 2, width, 2 * width, 3 * width
        self.stem = nn.Sequential(conv(1, stem, 6, 4), conv(stem, fine, 3, 2))
        self.down = conv(fine, middle, 3, 2)
        self.features = FeatureInlet(feature_width, middle) if feature_width else None
        self.middle = Residual(middle)
        self.coarse = nn.Sequential(
            conv(middle, coarse, 3, 2),
            *(Residual(coarse, dilation) for dilation in (1, 2, 3)),
            nn.Conv2d(coarse, middle, 1),
        )
        self.up = nn.Sequential(Residual(middle), nn.Conv2d(middle, fine, 1))
        self.fine = nn.Sequential(Residual(fine), Residual(fine))
        self.out = output_layer(fine, classes)
        self.refiner = refiner
        self.to(memory_format=torch.channels_last)

    def kernels(self) -> list[Tensor]:
        """The weights between hidden layers, which Muon trains."""
        layers = (layer for layer in self.modules() if isinstance(layer, nn.Conv2d))
        return [one.weight for one in layers if one.in_channels > 1 and one is not self.out]

    def forward(self, pixels: Tensor, features: FeatureMap | None) -> Tensor:
        return self._from_scales(*self._scales(pixels, features))

    def with_descriptors(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the output, and each image's mean features, which tell an unfamiliar image."""
        # Later layers answer a radiograph much as they do a scan without the structures.
        scales = self._scales(pixels, None)
        descriptors = torch.cat([scale.float().mean((2, 3)) for scale in scales], 1)
        return self._from_scales(*scales), descriptors

    def _scales(self, pixels: Tensor, features: FeatureMap | None) -> tuple[Tensor, Tensor]:
        fine = self.stem(pixels * 4 - 1)
        middle = self.down(fine)
        if features is not None and self.features is not None:
            joined = self.features.on_cells(features, middle.shape[2:])
            if self.training:
                joined = joined * (torch.rand_like(joined[:, :1, :1, :1]) > _SHARE_WITHOUT_FEATURES)
            middle = middle + joined
        return fine, self.middle(middle)

    def _from_scales(self, fine: Tensor, middle: Tensor) -> Tensor:
        middle = middle + doubled(self.coarse(middle))
        return self.output(self.fine(fine + doubled(self.up(middle))))
