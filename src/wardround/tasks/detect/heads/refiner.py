"""A small network that redraws a box from a close crop around it.

Each crop shows its structure at the same size and place, so a few hundred boxes are enough to learn
where the edges lie.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wardround.tasks.detect.boxes import area, centres, iou, sizes
from wardround.tasks.detect.heads.centres import Residual, conv

#: A box with a lower score is left as it is.
REFINED_FROM = 0.05
_SIDE = 48
_CROPS_AT_ONCE = 64
# A crop is this many times as wide as a square of the box's area, and holds all of a long box.
_CONTEXT, _LEAST_MARGIN = 2.6, 1.4
# In training, a crop is off by about this share of the box, as a first look's box would be.
_JITTER = 0.15
# The first look saw the whole scan, so its box keeps a say.
_FIRST_LOOK_SHARE = 0.2
# Each box is seen in two crops of these relative sizes. The second is mirrored, where that may be.
_NEAR_LOOK, _FAR_LOOK = 0.9, 1.12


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
        return self.redrawn([image], [boxes], labels)

    def redrawn(self, images: Sequence[Tensor], boxes: Sequence[Tensor], labels: Tensor) -> Tensor:
        """Redraw the boxes of several images of one size, and return them all in that order."""
        size = _size_of(images[0]).repeat(2)
        rough = torch.cat(list(boxes)) * size
        width, height = _crop_sides(rough).unbind(1)
        far = torch.stack([-width if self._may_mirror else width, height], 1) * _FAR_LOOK
        sides = torch.stack([_crop_sides(rough) * _NEAR_LOOK, far], 1).flatten(0, 1)
        centre, labels = centres(rough).repeat_interleave(2, 0), labels.repeat_interleave(2)
        grids = _grids(centre, sides, size[:2])
        by_image = grids.split([2 * len(own) for own in boxes]) if len(images) > 1 else [grids]
        strips = [
            F.grid_sample(image[None], grid.flatten(0, 1)[None], align_corners=False)
            for image, grid in zip(images, by_image, strict=True)
        ]
        crops = torch.cat(strips, 2).view(-1, 1, _SIDE, _SIDE)
        looks = self._boxes_in(crops, centre, sides, labels).unflatten(0, (-1, 2))
        return (torch.lerp(looks.mean(1), rough, _FIRST_LOOK_SHARE) / size).clamp(0, 1)

    def loss(self, images: Tensor, boxes: Tensor, labels: Tensor) -> Tensor:
        """Learn each true box, in pixels, from a crop of its own image (box, 1, y, x)."""
        unit = area(sizes(boxes))[:, None].sqrt().clamp(min=1)
        centre = centres(boxes) + torch.randn_like(boxes[:, :2]) * _JITTER * unit
        width, height = (_crop_sides(boxes) * (torch.randn_like(unit) * _JITTER).exp()).unbind(1)
        if self._may_mirror:
            width = torch.where(torch.rand_like(width) < 0.5, -width, width)
        sides = torch.stack([width, height], 1)
        grids = _grids(centre, sides, _size_of(images[0]))
        crops = F.grid_sample(images, grids, align_corners=False)
        gamma, gain = ((torch.rand_like(unit) * 0.6 - 0.3).exp()[..., None, None] for _ in range(2))
        found = self._boxes_in(crops**gamma * gain, centre, sides, labels)
        edge_error: Tensor = ((found - boxes).abs() / unit).mean(1)
        return (1 - iou(found, boxes) + edge_error).mean()

    def _boxes_in(self, crops: Tensor, centre: Tensor, sides: Tensor, labels: Tensor) -> Tensor:
        # A young model finds thousands of faint boxes, whose features would fill gigabytes.
        groups = [crops] if torch.compiler.is_exporting() else crops.split(_CROPS_AT_ONCE)
        hidden = torch.cat([self.body(self.stem(some * 4 - 1)).flatten(1) for some in groups])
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


def _grids(centre: Tensor, sides: Tensor, size: Tensor) -> Tensor:
    """Return the crops' grids for `grid_sample`, from pixels. A negative width mirrors a crop."""
    steps = (torch.arange(_SIDE, device=centre.device) + 0.5) / _SIDE - 0.5
    x, y = ((centre[..., None] + steps * sides[..., None]) / size[:, None] * 2 - 1).unbind(1)
    return torch.stack([x[:, None].expand(-1, _SIDE, -1), y[..., None].expand(-1, -1, _SIDE)], -1)
