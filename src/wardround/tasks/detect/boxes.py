"""Box arithmetic. A box is x0, y0, x1, y1 along the last axis."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

MAX_DETECTIONS = 100
MIN_SCORE = 0.001
#: Scores below this say nothing about whether a structure is there.
FAINT_SCORE = 0.05
CANDIDATES = 1000
_TINY = 1e-7


@dataclass(frozen=True)
class Targets:
    """The true boxes of a batch, with a row for each box, in the batch's pixels."""

    image: Tensor
    label: Tensor
    box: Tensor
    #: For each image and class, whether its site labels the class. Only those scores are trained.
    labelled: Tensor


@dataclass(frozen=True)
class Detections:
    """The boxes of one image, as fractions of it, the highest score first."""

    label: NDArray[np.int64]
    box: NDArray[np.float32]
    score: NDArray[np.float32]

    def __getitem__(self, chosen: NDArray[np.bool_ | np.intp]) -> Detections:
        return Detections(self.label[chosen], self.box[chosen], self.score[chosen])

    def above(self, thresholds: NDArray[np.float64]) -> Detections:
        """Keep the boxes that reach their class's threshold."""
        return self[self.score >= thresholds[self.label]]

    def moved_to(self, box: NDArray[np.float32]) -> Detections:
        """Give the boxes new corners, and drop those that are left without an area."""
        return replace(self, box=box)[(box[:, 2:] > box[:, :2]).all(1)]


def joined(parts: Sequence[Detections]) -> Detections:
    labels, boxes, scores = zip(*((p.label, p.box, p.score) for p in parts), strict=True)
    whole = Detections(np.concatenate(labels), np.concatenate(boxes), np.concatenate(scores))
    return whole[np.argsort(-whole.score, kind="stable")]


def transformed(
    boxes: NDArray[np.floating], matrix: NDArray[np.float64], offset: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Map each point p of the boxes to `matrix @ p + offset`, and return upright boxes again.

    They bound the ellipse inside each box. Turned corners would make an organ too large.
    """
    centre = (boxes[:, :2] + boxes[:, 2:]) / 2 @ matrix.T + offset
    half = np.sqrt((boxes[:, 2:] - boxes[:, :2]) ** 2 @ (matrix**2).T) / 2
    return np.hstack([centre - half, centre + half])


def centres(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def sizes(boxes: Tensor) -> Tensor:
    return boxes[..., 2:] - boxes[..., :2]


def iou(first: Tensor, second: Tensor) -> Tensor:
    shared = first[..., 2:].minimum(second[..., 2:]) - first[..., :2].maximum(second[..., :2])
    overlap = shared.clamp(min=0).prod(-1)
    return overlap / (sizes(first).prod(-1) + sizes(second).prod(-1) - overlap + _TINY)


def complete_iou(first: Tensor, second: Tensor) -> Tensor:
    """IoU with penalties for centre distance and aspect ratio (CIoU, arXiv:1911.08287)."""
    overlap = iou(first, second)
    hull = first[..., 2:].maximum(second[..., 2:]) - first[..., :2].minimum(second[..., :2])
    offset = (centres(first) - centres(second)).square().sum(-1) / (hull.square().sum(-1) + _TINY)
    angles = [torch.atan2(*sizes(boxes).clamp(min=_TINY).unbind(-1)) for boxes in (first, second)]
    shape = (2 / math.pi * (angles[0] - angles[1])) ** 2
    trade_off = (shape / (1 - overlap + shape + _TINY)).detach()
    return overlap - offset - trade_off * shape


def cell_centres(rows: int, columns: int, stride: int, device: torch.device) -> Tensor:
    """The x and y of each cell of a feature map, row by row."""
    axes = (torch.arange(count, device=device) + 0.5 for count in (columns, rows))
    return torch.stack(torch.meshgrid(*axes, indexing="xy"), -1).flatten(0, 1) * stride


def suppress(
    scores: Tensor, boxes: Tensor, max_iou: float, *, vote: bool, min_score: float = MIN_SCORE
) -> Detections:
    """Non-maximum suppression by class, of scores (class, cell) and boxes (class, cell, 4).

    With `vote`, a kept box becomes the mean of those it suppresses, weighted by squared score.
    Those count even if they are under `min_score`, so a box is the same at any threshold.
    """
    top, indices = scores.flatten().topk(min(CANDIDATES, scores.numel()))
    top, indices = top[top >= MIN_SCORE], indices[top >= MIN_SCORE]
    labels, cells = indices // scores.shape[1], indices % scores.shape[1]
    score, label = top.cpu().numpy(), labels.cpu().numpy()
    box = boxes[labels, cells].clamp(0, 1).cpu().numpy()
    left, upper, right, lower = box.T.copy()
    area, free = (right - left) * (lower - upper), (right > left) & (lower > upper)
    kept: list[int] = []
    merged = []
    # Few candidates are ever kept, so NumPy computes one row of overlaps at a time.
    while len(kept) < MAX_DETECTIONS and free.any():
        if score[best := int(free.argmax())] < min_score:
            break
        width = np.minimum(right, right[best]) - np.maximum(left, left[best])
        height = np.minimum(lower, lower[best]) - np.maximum(upper, upper[best])
        overlap = np.maximum(width, 0) * np.maximum(height, 0)
        group = free & (label == label[best])
        group &= overlap > max_iou * (area + area[best] - overlap + _TINY)
        group[best] = True
        free &= ~group
        kept.append(best)
        weights = score[group] ** 2
        merged.append(weights @ box[group] / weights.sum() if vote else box[best])
    corners = np.array(merged, np.float32).reshape(-1, 4).clip(0, 1)
    return Detections(label[kept], corners, score[kept])
