"""The paper's head: one scale of YOLOv8, with task-aligned assignment and BCE + CIoU + DFL."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wardround.tasks.detect.boxes import Targets, cell_centres, centres, complete_iou, sizes
from wardround.tasks.detect.heads.centres import FeatureMap

_WIDTH, _BOX_WIDTH, _CLASS_WIDTH = 256, 64, 224
# The distance to each side is a distribution over 16 bins, one cell apart. They start at -1, so
# that a cell can predict a thin box that misses its centre. There is no finer scale to do that.
_BINS, _FIRST_BIN = 16, -1
_TOP_CELLS, _SCORE_POWER, _OVERLAP_POWER = 10, 0.5, 6.0
_BOX_GAIN, _CLASS_GAIN, _DFL_GAIN = 7.5, 0.5, 1.5


def _conv(inputs: int, outputs: int, kernel: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.SiLU())


class PyramidPooling(nn.Module):
    """YOLO's SPPF block: three poolings in a row, each with a wider receptive field."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.narrow = _conv(width, width // 2)
        self.join = _conv(2 * width, width)

    def forward(self, features: Tensor) -> Tensor:
        scales = [self.narrow(features)]
        for _ in range(3):
            scales.append(F.max_pool2d(scales[-1], 5, stride=1, padding=2))
        joined: Tensor = self.join(torch.cat(scales, 1))
        return joined


class CrossStage(nn.Module):
    """Half of the channels go through a residual bottleneck, and all stages are joined."""

    def __init__(self, width: int) -> None:
        super().__init__()
        half = width // 2
        self.mix = _conv(width, width)
        self.bottleneck = nn.Sequential(_conv(half, half, 3), _conv(half, half, 3))
        self.join = _conv(3 * half, width)

    def forward(self, features: Tensor) -> Tensor:
        kept, inner = self.mix(features).chunk(2, 1)
        joined: Tensor = self.join(torch.cat([kept, inner, inner + self.bottleneck(inner)], 1))
        return joined


def _branch(width: int, outputs: int, bias: Tensor) -> nn.Sequential:
    last = nn.Conv2d(width, outputs, 1)
    last.bias = nn.Parameter(bias)
    return nn.Sequential(_conv(_WIDTH, width, 3), _conv(width, width, 3), last)


class YoloHead(nn.Module):
    max_iou, votes = 0.7, False

    def __init__(self, feature_width: int, classes: int, patch: int) -> None:
        super().__init__()
        self.stride = self.side_multiple = patch
        self.neck = nn.Sequential(
            _conv(feature_width, _WIDTH),
            PyramidPooling(_WIDTH),
            CrossStage(_WIDTH),
            CrossStage(_WIDTH),
        )
        # The initial biases give boxes of a few cells, and low scores.
        near_sides = -0.5 * (torch.arange(_BINS) + _FIRST_BIN - 1.0).abs()
        self.sides = _branch(_BOX_WIDTH, 4 * _BINS, near_sides.repeat(4))
        self.classes = _branch(_CLASS_WIDTH, classes, torch.full((classes,), -5.0))
        # This matches the memory layout of the encoder's features.
        self.to(memory_format=torch.channels_last)

    def forward(self, pixels: Tensor, features: FeatureMap) -> Tensor:
        shared = self.neck(features.values)
        return torch.cat([self.sides(shared), self.classes(shared)], 1)

    def _decode(self, output: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Class logits, side logits, boxes and cell centres, each with the cells along one axis."""
        cells = cell_centres(output.shape[2], output.shape[3], self.stride, output.device)
        by_cell = output.float().flatten(2).transpose(1, 2)
        sides = by_cell[..., : 4 * _BINS].unflatten(-1, (4, _BINS))
        steps = torch.arange(_BINS, device=output.device) + _FIRST_BIN
        distance = (sides.softmax(-1) * steps).sum(-1) * self.stride
        boxes = torch.cat([cells - distance[..., :2], cells + distance[..., 2:]], -1)
        return by_cell[..., 4 * _BINS :], sides, boxes, cells

    def candidates(self, output: Tensor) -> tuple[Tensor, Tensor]:
        """Scores (image, class, cell) and boxes (image, class, cell, 4)."""
        logits, _, boxes, _ = self._decode(output)
        return logits.sigmoid().transpose(1, 2), boxes[:, None].expand(-1, logits.shape[2], -1, -1)

    def loss(self, output: Tensor, targets: Targets) -> Tensor:
        logits, sides, boxes, cells = self._decode(output)
        target, cell, quality = assign(logits.detach(), boxes.detach(), cells, targets, self.stride)
        image, true_box = targets.image[target], targets.box[target]
        # A match that another box has won has a quality of 0, so it adds nothing.
        place = (image * logits.shape[1] + cell) * logits.shape[2] + targets.label[target]
        target_scores = logits.new_zeros(logits.numel()).scatter_reduce(0, place, quality, "amax")
        target_scores = target_scores.view(logits.shape)
        class_loss = F.binary_cross_entropy_with_logits(logits, target_scores, reduction="none")
        box_loss = 1 - complete_iou(boxes[image, cell], true_box)
        to_sides = torch.cat([cells[cell] - true_box[:, :2], true_box[:, 2:] - cells[cell]], 1)
        side_loss = distribution_focal_loss(sides[image, cell], to_sides / self.stride - _FIRST_BIN)
        total = _CLASS_GAIN * (class_loss * targets.labelled[..., None, :]).sum()
        total = total + (quality * (_BOX_GAIN * box_loss + _DFL_GAIN * side_loss.mean(1))).sum()
        return total / quality.sum().clamp(min=1)


def distribution_focal_loss(logits: Tensor, target: Tensor) -> Tensor:
    """Cross-entropy with the two bins around `target`, weighted by nearness (arXiv:2006.04388)."""
    bins = torch.arange(logits.shape[-1], device=logits.device)
    weights = (1 - (target.clamp(0, len(bins) - 1)[..., None] - bins).abs()).clamp(min=0)
    return -(weights * logits.log_softmax(-1)).sum(-1)


def assign(
    logits: Tensor, boxes: Tensor, cells: Tensor, targets: Targets, stride: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Task-aligned assignment (arXiv:2108.07755). Return each match's target, cell and score."""
    true = targets.box[:, None]
    inside = ((cells - centres(true)).abs() <= sizes(true).clamp(min=stride) / 2).all(-1)
    overlap = complete_iou(boxes[targets.image], true).clamp(min=1e-3) * inside
    score = logits[targets.image, :, targets.label].sigmoid()
    alignment = score**_SCORE_POWER * overlap**_OVERLAP_POWER
    best = alignment.topk(min(_TOP_CELLS, len(cells)), dim=1).indices
    claimed = torch.zeros_like(inside).scatter_(1, best, True) & inside

    # A cell that several boxes of an image claim goes to the one that it overlaps most.
    claim = overlap * claimed
    of_image = targets.image[:, None].expand_as(claim)
    strongest = claim.new_zeros(boxes.shape[:2]).scatter_reduce(0, of_image, claim, "amax")
    won = claimed & (claim == strongest[targets.image])

    alignment, overlap = alignment * won, overlap * won
    scale = overlap.amax(1, keepdim=True) / alignment.amax(1, keepdim=True).clamp(min=1e-30)
    target = torch.arange(len(best), device=best.device).repeat_interleave(best.shape[1])
    return target, best.flatten(), (alignment * scale).gather(1, best).flatten()
