"""Box arithmetic. A box is x0, y0, x1, y1 along the last axis."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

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


class Targets(NamedTuple):
    """The true boxes of a batch, with a row for each box, in the batch's pixels."""

    image: Tensor
    label: Tensor
    box: Tensor
    #: For each image and class, whether its site labels the class. Only those scores are trained.
    labelled: Tensor
    #: No box is wider or taller. A loss can then bound its work without waiting for the device.
    longest_side: float = math.inf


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
        return replace(self, box=box).with_area()

    def with_area(self) -> Detections:
        return self[(self.box[:, 2:] > self.box[:, :2]).all(1)]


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


def area(size: Tensor) -> Tensor:
    """Width times height. The gradient of `prod` would make a GPU wait, to look for zeros."""
    return size[..., 0] * size[..., 1]


def iou(first: Tensor, second: Tensor) -> Tensor:
    shared = first[..., 2:].minimum(second[..., 2:]) - first[..., :2].maximum(second[..., :2])
    overlap = area(shared.clamp(min=0))
    return overlap / (area(sizes(first)) + area(sizes(second)) - overlap + _TINY)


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
) -> list[Detections]:
    """Non-maximum suppression by class, of scores (image, class, cell) and their boxes.

    With `vote`, a kept box becomes the mean of those it suppresses, weighted by squared score.
    Those count even if they are under `min_score`, so a box is the same at any threshold.
    """
    top, indices = scores.flatten(1).topk(min(CANDIDATES, scores[0].numel()))
    images = torch.arange(len(scores), device=scores.device)[:, None]
    labels, cells = indices // scores.shape[2], indices % scores.shape[2]
    corners = boxes[images, labels, cells].clamp(0, 1)
    # One copy for the whole batch, so that a GPU is waited for only once.
    tables = torch.cat([labels[..., None], top[..., None], corners], 2).cpu().numpy()
    candidates = (Detections(t[:, 0].astype(np.int64), t[:, 2:], t[:, 1]) for t in tables)
    return [
        _suppressed(one[one.score >= MIN_SCORE].with_area(), max_iou, vote, min_score)
        for one in candidates
    ]


def _suppressed(found: Detections, max_iou: float, vote: bool, min_score: float) -> Detections:
    # With the first corner negated, one minimum gives all four edges of an overlap.
    edges = (found.box * np.array([-1, -1, 1, 1], np.float32)).T.copy()
    areas = (edges[:2] + edges[2:]).prod(0)
    kept: list[int] = []
    groups = np.full(len(areas), -1)
    of_class = {label: np.flatnonzero(found.label == label) for label in set(found.label.tolist())}
    # Few candidates are ever kept, so one row of overlaps is computed at a time.
    for best in range(int((found.score >= min_score).sum())):
        if groups[best] >= 0:
            continue
        free = of_class[label := int(found.label[best])]
        shared = np.minimum(edges[:, free], edges[:, best, None])
        width, height = np.maximum(shared[:2] + shared[2:], 0)
        overlap = width * height
        taken = overlap > max_iou * (areas[free] + (areas[best] + _TINY) - overlap)
        taken[0] = True  # the best one itself
        groups[free[taken]], of_class[label] = len(kept), free[~taken]
        kept.append(best)
        if len(kept) == MAX_DETECTIONS:
            break
    chosen = found[np.array(kept, np.intp)]
    if not vote:
        return chosen
    weights = (groups == np.arange(len(kept))[:, None]) * found.score**2
    return replace(chosen, box=(weights @ found.box / weights.sum(1, keepdims=True)).clip(0, 1))
