"""Encode a radiograph as one feature vector."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn import functional as F

from wardround.core.errors import InputError
from wardround.encoders.library import load_model, output_width
from wardround.encoders.pretrained import Pretrained
from wardround.encoders.vit import Adapter, VisionTransformer
from wardround.encoders.vit_weights import is_plain_vit, load_vit
from wardround.tasks.classify.options import ClassifyOptions

_REGIONS, _INNER_REGIONS = 4, 3
# How many values each pooling takes of a channel. "centre" takes the whole image and its middle.
_VALUES = {
    "peaks": _INNER_REGIONS**2 + _REGIONS**2,
    "regions": _REGIONS**2,
    "centre": 2,
    "mean": 1,
}


def image_width(source: Pretrained, options: ClassifyOptions) -> int:
    blocks = len(_tapped_blocks(source, options))
    return output_width(source) * _VALUES[options.image_pooling] * blocks


def _tapped_blocks(source: Pretrained, options: ClassifyOptions) -> set[int]:
    """Choose the blocks to read. The last ones suit photographs, and middle ones keep texture."""
    depth = source.config["num_hidden_layers"] if is_plain_vit(source.config) else 1
    middle = (depth + 1) // 2
    tapped = {"peaks": {depth // 2 + 1}, "regions": {middle, depth}, "centre": {middle}}
    return tapped.get(options.image_pooling, {depth})


def descriptors_of(features: Tensor, options: ClassifyOptions) -> Tensor:
    """Average the features over positions, which leaves what kind of image it is."""
    if options.image_pooling == "mean":
        return F.normalize(features)  # a ResNet's vector length varies even among similar images
    by_channel = torch.unflatten(features, 1, (-1, _VALUES[options.image_pooling]))
    if options.image_pooling == "peaks":
        by_channel = by_channel[..., : _INNER_REGIONS**2]  # the means
    return by_channel.mean(2)


def _by_region(features: Tensor, count: int, reduce: Callable[[Tensor, int], Tensor]) -> Tensor:
    """Pool into `count` x `count` regions. This is adaptive pooling in a form that ONNX has."""
    for axis in (2, 3):
        side = features.shape[axis]
        edges = [(n * side // count, -(-(n + 1) * side // count)) for n in range(count)]
        bands = [reduce(features.narrow(axis, start, end - start), axis) for start, end in edges]
        features = torch.stack(bands, axis)
    return features.flatten(2)


def _means_and_peaks(features: Tensor) -> Tensor:
    """Means show a diffuse finding, and maxima a small one. The means leave the margins out."""
    rim = features.shape[2] // 8
    inner = features[..., rim : features.shape[2] - rim, rim : features.shape[3] - rim]
    means = _by_region(inner, _INNER_REGIONS, torch.mean)
    return torch.cat([means, _by_region(features, _REGIONS, torch.amax)], 2)


def to_pixels(image: Image.Image, size: int) -> Tensor:
    """Resize the whole image to a square. Cropping would cut off the lungs' apices and angles."""
    return torch.from_numpy(np.array(image.resize((size, size), Image.Resampling.BICUBIC)))


class ImageEncoder(nn.Module):
    def __init__(self, source: Pretrained, options: ClassifyOptions) -> None:
        super().__init__()
        self._name = source.name
        self._pooling = options.image_pooling
        self._blocks = _tapped_blocks(source, options)
        self.network = load_vit(source) if is_plain_vit(source.config) else load_model(source)
        self._statistics = source.pixel_statistics
        self.adapters: nn.ModuleList | None = None

    def add_adapters(self, rank: int) -> nn.ModuleList:
        """Give LoRA adapters to the blocks that are used. Call it once the encoder is frozen."""
        assert isinstance(self.network, VisionTransformer)
        adapters = (Adapter(self.network.shape.width, rank) for _ in range(max(self._blocks)))
        self.adapters = nn.ModuleList(adapters).to(self.network.positions.device)
        return self.adapters

    def forward(self, images: Sequence[Tensor]) -> Tensor:
        return self.of_batch(torch.stack(list(images)))

    def of_batch(self, images: Tensor) -> Tensor:
        return self.pool(self.maps_of(images))

    def maps_of(self, images: Tensor) -> list[Tensor]:
        """Return each tapped block's features, as (image, channel, row, column)."""
        grey = images[:, None].to(next(self.parameters()).device) / 255
        if isinstance(self.network, VisionTransformer):
            maps = self.network.maps_after(self._blocks, grey, self.adapters)
            return [one.float() for one in maps]
        return [self._library_map(grey).float()]

    def pool(self, maps: Sequence[Tensor]) -> Tensor:
        return torch.cat([self._pooled(one).flatten(1) for one in maps], 1)

    def _pooled(self, features: Tensor) -> Tensor:
        if self._pooling == "peaks":
            return _means_and_peaks(features)
        cells = F.adaptive_avg_pool2d(features, 1 if self._pooling == "mean" else _REGIONS)
        if self._pooling != "centre":
            return cells
        return torch.stack([cells.mean((2, 3)), cells[..., 1:-1, 1:-1].mean((2, 3))], 2)

    def _library_map(self, grey: Tensor) -> Tensor:
        mean, std = (grey.new_tensor(values).view(-1, 1, 1) for values in self._statistics)
        pixels = ((grey.expand(-1, 3, -1, -1) - mean) / std).contiguous(
            memory_format=torch.channels_last
        )
        try:
            hidden: Tensor = self.network(pixel_values=pixels).last_hidden_state
        except (TypeError, ValueError) as error:
            raise InputError(
                f"The encoder {self._name} does not take these images: {error}"
            ) from error
        if hidden.dim() == 4:
            return hidden
        side = int(hidden.shape[1] ** 0.5)  # any class tokens come before the patches
        return hidden[:, -(side**2) :].transpose(1, 2).reshape(len(hidden), -1, side, side)
