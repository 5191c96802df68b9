"""A small network that redraws a box from a close crop around it.

Each crop shows its structure at the same size and place, so a few hundred boxes are enough to learn
where the edges lie.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wardround.tasks.detect.boxes import centres, iou, sizes
from wardround.tasks.detect.heads.centres import Residual, conv

#: A box with a lower score is left as it is.
REFINED_FROM = 0.05
_SIDE = 48
# A crop is this many times as wide as a square of the box's area, and holds all of a long box.
_CONTEXT, _LEAST_MARGIN = 2.6, 1.4
# In training, a crop is off by about this share of the box, as a first look's box would be.
_JITTER = 0.15
# The first look saw the whole scan, so its box keeps a say.
_FIRST_LOOK_SHARE = 0.2


class Refiner(nn.Module):
    def __init__(self, classes: int, *, may_mirror: bool) -> None:
        super().__init__()
        self._may_mirror = may_mirror
        self.stem = conv(1, 16, 4, 2)
        self.body = nn.Sequential(
            conv(16, 32, 3, 2), Residual(32), conv(32, 64, 3, 2), Residual(64), conv(64, 64, 3, 2)
        )
        self.out = nn.Linear(64 * (_SIDE // 16) ** 2, 4 * classes)
        nn.init.zeros_(self.out.weight)
        nn.init.zeros_(self.out.bias)

    def forward(self, image: Tensor, boxes: Tensor, labels: Tensor) -> Tensor:
        """Redraw the boxes of one image (1, y, x). They are in fractions of it."""
        size = _size_of(image)
        boxes = (boxes.unflatten(1, (2, 2)) * size).flatten(1)
        mirror = boxes.new_tensor([-1 if self._may_mirror else 1, 1])
        looks = [
            self._boxes_in(_crops(image, centres(boxes), sides), centres(boxes), sides, labels)
            for sides in (_crop_sides(boxes) * 0.9, _crop_sides(boxes) * 1.12 * mirror)
        ]
        redrawn = torch.lerp((looks[0] + looks[1]) / 2, boxes, _FIRST_LOOK_SHARE)
        return (torch.unflatten(redrawn, 1, (2, 2)) / size).flatten(1).clamp(0, 1)

    def loss(self, images: list[Tensor], fractions: Tensor, labels: Tensor) -> Tensor:
        """Learn each true box from a crop of its own image, which is (1, y, x) from 0 to 1."""
        boxes = fractions * torch.stack([_size_of(image) for image in images]).repeat(1, 2)
        unit, count = sizes(boxes).prod(1, keepdim=True).sqrt().clamp(min=1), len(boxes)
        centre = centres(boxes) + torch.randn(count, 2).to(boxes) * _JITTER * unit
        sides = _crop_sides(boxes) * (torch.randn(count, 1).to(boxes) * _JITTER).exp()
        if self._may_mirror:
            sides[:, 0] *= torch.randint(2, (count,)).to(boxes) * 2 - 1
        crops = torch.cat(list(map(_crops, images, centre[:, None], sides[:, None], strict=True)))
        gamma, gain = torch.empty(2, count, 1, 1, 1).uniform_(-0.3, 0.3).exp().to(crops)
        found = self._boxes_in(crops**gamma * gain, centre, sides, labels)
        edge_error: Tensor = ((found - boxes).abs() / unit).mean(1)
        return (1 - iou(found, boxes) + edge_error).mean()

    def _boxes_in(self, crops: Tensor, centre: Tensor, sides: Tensor, labels: Tensor) -> Tensor:
        hidden = self.body(self.stem(crops * 4 - 1)).flatten(1)
        with torch.autocast(hidden.device.type, enabled=False):
            by_class = self.out(hidden.float()).unflatten(1, (-1, 4))
        shape = by_class.gather(1, labels[:, None, None].expand(-1, 1, 4))[:, 0]
        centre = centre + shape[:, :2] * sides / _CONTEXT
        half = shape[:, 2:].clamp(max=2).exp() * sides.abs() / _CONTEXT / 2
        return torch.cat([centre - half, centre + half], 1)


def _size_of(image: Tensor) -> Tensor:
    """The width and height, counted so that an exported graph takes any size."""
    return torch.stack([torch.ones_like(line).sum() for line in (image[0, 0], image[0, :, 0])])


def _crop_sides(boxes: Tensor) -> Tensor:
    size = sizes(boxes).clamp(min=1)
    return torch.maximum(_CONTEXT * (size[:, :1] * size[:, 1:]).sqrt(), _LEAST_MARGIN * size)


def _crops(image: Tensor, centre: Tensor, sides: Tensor) -> Tensor:
    """Cut crops out of one image, in its pixels. A negative width mirrors a crop."""
    steps = (torch.arange(_SIDE, device=image.device) + 0.5) / _SIDE - 0.5
    square = torch.stack(torch.meshgrid(steps, steps, indexing="xy"), -1)
    points = (centre[:, None, None] + square * sides[:, None, None]) / _size_of(image) * 2 - 1
    strip = F.grid_sample(image[None], points.flatten(0, 1)[None], align_corners=False)
    return strip.view(-1, 1, _SIDE, _SIDE)
