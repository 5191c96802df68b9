"""What the heads that find box centres share: their layers, their boxes and their loss.

Boxes come out at a stride of 8. Each class has its own box in each cell, so small neighbours never
compete.
"""

import math
from typing import NamedTuple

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
_FEATURE_DROPOUT = 0.1
# From this many cells on, PyTorch normalises a map in another way.
_SMALL_MAP = 1024
# A Gaussian's exponent stops here, since numbers that underflow are slow on many processors.
_LEAST_EXPONENT = -30


class _GroupNorm(nn.GroupNorm):
    def forward(self, input: Tensor) -> Tensor:
        # With the channels last, a CPU takes up to ten times as long on groups of a few channels.
        # It does so for their gradients, and for small maps. Reordering twice costs less.
        is_narrow = input.is_cpu and self.num_channels < 8 * self.num_groups
        if torch.compiler.is_exporting() or not is_narrow:
            return super().forward(input)
        if not self.training and input.shape[2] * input.shape[3] >= _SMALL_MAP:
            return super().forward(input)
        return _channels_last(super().forward(input.contiguous()))


def _channels_last(features: Tensor) -> Tensor:
    """This is `contiguous(memory_format=torch.channels_last)`, in a form that vmap takes."""
    return features.movedim(1, -1).contiguous().movedim(-1, 1)


def conv(
    inputs: int, outputs: int, kernel: int = 3, stride: int = 1, dilation: int = 1
) -> nn.Sequential:
    padding = (dilation * (kernel - 1) + 2 - stride) // 2
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, padding, dilation, bias=False)
    return nn.Sequential(convolution, _GroupNorm(8, outputs), nn.SiLU())


class Residual(nn.Module):
    def __init__(self, width: int, dilation: int = 1) -> None:
        super().__init__()
        self.conv = conv(width, width, dilation=dilation)

    def forward(self, features: Tensor) -> Tensor:
        change: Tensor = self.conv(features)
        return features + change


class FeatureMap(NamedTuple):
    """The encoder's features of a batch, as (image, channel, row, column)."""

    values: Tensor
    #: If the images were moved since, the `grid_sample` grid that moves the features alike.
    grid: Tensor | None = None


class FeatureInlet(nn.Sequential):
    """Narrows the encoder's features, and brings them onto a head's cells."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(nn.Dropout2d(_FEATURE_DROPOUT), conv(inputs, outputs, 1))

    def on_cells(self, features: FeatureMap, cells: torch.Size) -> Tensor:
        dropout, (narrow, norm, activation) = self[0], self[1].children()
        # Narrowing and resampling are both linear, and in this order there is less to do.
        narrowed = narrow(dropout(features.values.float()))
        if features.grid is None:
            moved = F.interpolate(narrowed, cells, mode="bilinear")
        else:
            moved = F.grid_sample(narrowed, features.grid, align_corners=False)
        joined: Tensor = activation(norm(_channels_last(moved)))
        return joined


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

    def best_scores(self, output: Tensor) -> Tensor:
        """The highest score (image, class) of any cell."""
        return _split(output)[0].amax(2).sigmoid()

    def loss(self, output: Tensor, targets: Targets) -> Tensor:
        logits, shapes, cells = _split(output)
        centre, size = centres(targets.box), sizes(targets.box)
        spread = (size * _GAUSSIAN_WIDTH).clamp(min=STRIDE / 2)
        across, down = (
            ((line - centre[:, axis, None]) / spread[:, axis, None]).square()
            for axis, line in enumerate((cells[: output.shape[3], 0], cells[:: output.shape[3], 1]))
        )
        peak = (_peak(down)[:, :, None] * _peak(across)[:, None]).flatten(1)

        # Where two boxes of one class meet, a cell belongs to the one whose Gaussian is higher.
        plane = targets.image * logits.shape[1] + targets.label
        heat = torch.zeros_like(logits).flatten(0, 1)
        heat = heat.scatter_reduce(0, plane[:, None].expand_as(peak), peak, "amax")
        share, cell = peak.topk(_most_cells(targets.longest_side, len(cells)), sorted=False)
        share = share * ((share > _GAUSSIAN_FLOOR) & (share == heat[plane[:, None], cell]))
        weight = share / share.sum(1, keepdim=True)

        shape = shapes[targets.image[:, None], targets.label[:, None], cell]
        box, centre, size = _boxes(shape, cells[cell]), centre[:, None], size[:, None]
        shift = ((centres(box) - centre).abs() / size.clamp(min=STRIDE)).sum(2)
        size_error = (shape[..., 2:] - (size / STRIDE).log()).abs().mean(2)
        box_loss = (weight * (1 - iou(box, targets.box[:, None]) + shift + size_error)).sum()
        focal = centre_focal_loss(logits, heat.view_as(logits))
        heat_loss = (focal * targets.labelled[..., None]).sum()
        return (heat_loss + _BOX_GAIN * box_loss) / max(len(centre), 1)


def _peak(squared_distance: Tensor) -> Tensor:
    """A Gaussian along one axis, which is 1 at the nearest cell."""
    exponent = (squared_distance.amin(1, keepdim=True) - squared_distance) / 2
    return exponent.clamp(min=_LEAST_EXPONENT).exp()


def _most_cells(longest_side: float, cells: int) -> int:
    """Return a bound on the number of cells in which one box's Gaussian is above the floor."""
    spread = max(longest_side * _GAUSSIAN_WIDTH, STRIDE / 2)
    reach = math.sqrt((STRIDE / 2) ** 2 - 2 * math.log(_GAUSSIAN_FLOOR) * spread**2)
    return int(min((2 * reach / STRIDE + 1) ** 2, cells))


def centre_focal_loss(logits: Tensor, heat: Tensor) -> Tensor:
    """Focal loss that is lenient near a centre, as in CenterNet."""
    log_score = F.logsigmoid(logits.contiguous())
    score = log_score.exp()
    at_centre = (1 - score) ** 2 * log_score
    elsewhere = (1 - heat).square().square() * score**2 * (log_score - logits)
    return -torch.where(heat == 1, at_centre, elsewhere)


def _split(output: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    cells = cell_centres(output.shape[2], output.shape[3], STRIDE, output.device)
    by_cell = output.flatten(2).unflatten(1, (5, -1))
    return by_cell[:, 0], by_cell[:, 1:].permute(0, 2, 3, 1), cells


def _boxes(shapes: Tensor, cells: Tensor) -> Tensor:
    centre = cells + shapes[..., :2] * STRIDE
    half = shapes[..., 2:].clamp(max=6).exp() * STRIDE / 2
    return torch.cat([centre - half, centre + half], -1)
