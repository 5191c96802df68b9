"""Box arithmetic. A box is x0, y0, x1, y1 along the last axis."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

MAX_DETECTIONS = 100
MIN_SCORE = 0.001
_CANDIDATES = 1000
_TINY = 1e-7


@dataclass(frozen=True)
class Targets:
    """The true boxes of a batch, a row for each, in the pixels of the batch."""

    image: Tensor
    label: Tensor
    box: Tensor
    #: For each image and class, whether its site labels it. The others' scores are not trained.
    labelled: Tensor


@dataclass(frozen=True)
class Found:
    """The boxes of one image, as fractions of it, the highest score first."""

    label: NDArray[np.int64]
    box: NDArray[np.float32]
    score: NDArray[np.float32]


def centres(boxes: Tensor) -> Tensor:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def sizes(boxes: Tensor) -> Tensor:
    return boxes[..., 2:] - boxes[..., :2]


def iou(first: Tensor, second: Tensor) -> Tensor:
    shared = first[..., 2:].minimum(second[..., 2:]) - first[..., :2].maximum(second[..., :2])
    overlap = shared.clamp(min=0).prod(-1)
    return overlap / (sizes(first).prod(-1) + sizes(second).prod(-1) - overlap + _TINY)


def complete_iou(first: Tensor, second: Tensor) -> Tensor:
    """IoU less the distance of the centres and the difference in shape (arXiv:1911.08287)."""
    overlap = iou(first, second)
    hull = first[..., 2:].maximum(second[..., 2:]) - first[..., :2].minimum(second[..., :2])
    apart = (centres(first) - centres(second)).square().sum(-1) / (hull.square().sum(-1) + _TINY)
    angles = [torch.atan2(*sizes(boxes).clamp(min=_TINY).unbind(-1)) for boxes in (first, second)]
    shape = (2 / math.pi * (angles[0] - angles[1])) ** 2
    trade_off = (shape / (1 - overlap + shape + _TINY)).detach()
    return overlap - apart - trade_off * shape


def cell_centres(rows: int, columns: int, stride: int, device: torch.device) -> Tensor:
    """The x and y of each cell of a feature map, row by row."""
    axes = (torch.arange(count, device=device) + 0.5 for count in (columns, rows))
    return torch.stack(torch.meshgrid(*axes, indexing="xy"), -1).flatten(0, 1) * stride


def suppress(scores: Tensor, boxes: Tensor, max_iou: float, *, vote: bool) -> Found:
    """Non-maximum suppression by class, of scores (class, cell) and boxes (class, cell, 4).

    With `vote`, a kept box becomes the mean of those it suppresses, weighted by squared score.
    """
    top, places = scores.flatten().topk(min(_CANDIDATES, scores.numel()))
    top, places = top[top >= MIN_SCORE], places[top >= MIN_SCORE]
    labels, cells = places // scores.shape[1], places % scores.shape[1]
    score, label = top.cpu().numpy(), labels.cpu().numpy()
    box = boxes[labels, cells].clamp(0, 1).cpu()
    kept: list[tuple[int, NDArray[np.float32]]] = []
    for one_class in np.unique(label):
        members = np.flatnonzero(label == one_class)
        own = box[members]
        overlaps = (iou(own[:, None], own[None]) > max_iou).numpy()
        corners, weights = own.numpy(), score[members] ** 2
        free = (sizes(own) > 0).all(1).numpy()
        for index in range(len(members)):
            if free[index]:
                group = free & overlaps[index]
                group[index] = True
                free &= ~group
                voted = weights[group] @ corners[group] / weights[group].sum()
                kept.append((members[index], voted.clip(0, 1) if vote else corners[index]))
    kept = sorted(kept, key=lambda pair: pair[0])[:MAX_DETECTIONS]
    order = np.array([index for index, _ in kept], np.int64)
    merged = np.array([corners for _, corners in kept], np.float32).reshape(-1, 4)
    return Found(label[order], merged, score[order])
