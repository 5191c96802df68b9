"""What the heads that find box centres share: their layers, their boxes and their loss.

Boxes come out at a stride of 8. Each class has its own box in each cell, so small neighbours never
compete.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wardround.tasks.detect.boxes import Targets, cell_centres, centres, iou, sizes

STRIDE = 8
# A box's target is a Gaussian peak at its centre. Its sigma is this share of the box's size.
_GAUSSIAN_WIDTH = 0.15
# Cells where the Gaussian is above this value learn the box.
_GAUSSIAN_FLOOR = 0.1
_BOX_GAIN = 2.0


def conv(
    inputs: int, outputs: int, kernel: int = 3, stride: int = 1, dilation: int = 1
) -> nn.Sequential:
    padding = (dilation * (kernel - 1) + 2 - stride) // 2
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation, bias=False)
    return nn.Sequential(convolution, nn.GroupNorm(8, outputs), nn.SiLU())


class Residual(nn.Module):
    def __init__(self, width: int, dilation: int = 1) -> None:
        super().__init__()
        self.conv = conv(width, width, dilation=dilation)

    def forward(self, features: Tensor) -> Tensor:
        change: Tensor = self.conv(features)
        return features + change


def doubled(features: Tensor) -> Tensor:
    return F.interpolate(features, scale_factor=2, mode="bilinear")


def output_layer(width: int, classes: int) -> nn.Conv2d:
    layer = nn.Conv2d(width, 5 * classes, 1)
    # Logit, offset in x and y, log width and height. Start rare, centred and a few cells wide.
    layer.bias = nn.Parameter(torch.tensor([-4.6, 0, 0, 1.3, 1.3]).repeat_interleave(classes))
    layer.weight = nn.Parameter(layer.weight.detach() / 10)
    return layer


class CentreHead(nn.Module):
    max_iou, votes = 0.3, True
    side_multiple: int
    out: nn.Conv2d

    def output(self, features: Tensor) -> Tensor:
        # Outside autocast: bf16 would place a box's edge no finer than about 1% of its size.
        with torch.autocast(features.device.type, enabled=False):
            return self.out.forward(features.float())

    def candidates(self, output: Tensor) -> tuple[Tensor, Tensor]:
        """Scores (image, class, cell) and boxes (image, class, cell, 4)."""
        logits, shapes, cells = _split(output)
        return logits.sigmoid(), _boxes(shapes, cells)

    def loss(self, output: Tensor, targets: Targets) -> Tensor:
        logits, shapes, cells = _split(output)
        centre, size = centres(targets.box), sizes(targets.box)
        spread = (size * _GAUSSIAN_WIDTH).clamp(min=STRIDE / 2)
        distance = ((cells - centre[:, None]) / spread[:, None]).square().sum(-1)
        peak = torch.exp((distance.amin(1, keepdim=True) - distance) / 2)  # 1 at the nearest cell

        # Where two boxes of one class meet, a cell belongs to the one whose Gaussian is higher.
        plane = targets.image * logits.shape[1] + targets.label
        heat = torch.zeros_like(logits).flatten(0, 1)
        heat.scatter_reduce_(0, plane[:, None].expand_as(peak), peak, "amax")
        share = peak * ((peak > _GAUSSIAN_FLOOR) & (peak == heat[plane]))
        target, cell = share.nonzero(as_tuple=True)
        weight = share[target, cell] / share.sum(1)[target]

        shape = shapes[targets.image[target], targets.label[target], cell]
        box = _boxes(shape, cells[cell])
        shift = ((centres(box) - centre[target]).abs() / size[target].clamp(min=STRIDE)).sum(1)
        size_error = (shape[:, 2:] - (size[target] / STRIDE).log()).abs().mean(1)
        box_loss = (weight * (1 - iou(box, targets.box[target]) + shift + size_error)).sum()
        focal = centre_focal_loss(logits, heat.view_as(logits))
        heat_loss = (focal * targets.labelled[..., None]).sum()
        return (heat_loss + _BOX_GAIN * box_loss) / max(len(centre), 1)


def centre_focal_loss(logits: Tensor, heat: Tensor) -> Tensor:
    """Focal loss that is lenient near a centre, as in CenterNet."""
    score = logits.sigmoid()
    at_centre = (1 - score) ** 2 * F.logsigmoid(logits)
    elsewhere = (1 - heat).square().square() * score**2 * F.logsigmoid(-logits)
    return -torch.where(heat == 1, at_centre, elsewhere)


def _split(output: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    cells = cell_centres(output.shape[2], output.shape[3], STRIDE, output.device)
    by_cell = output.flatten(2).unflatten(1, (5, -1))
    return by_cell[:, 0], by_cell[:, 1:].permute(0, 2, 3, 1), cells


def _boxes(shapes: Tensor, cells: Tensor) -> Tensor:
    centre = cells + shapes[..., :2] * STRIDE
    half = shapes[..., 2:].clamp(max=6).exp() * STRIDE / 2
    return torch.cat([centre - half, centre + half], -1)
