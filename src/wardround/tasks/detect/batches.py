"""A training batch. Its random changes are drawn on the CPU, and made on the device all at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from wardround.tasks.detect.augmentation import Array, Augmentation, common_canvas
from wardround.tasks.detect.boxes import Targets
from wardround.tasks.detect.heads.centres import FeatureMap
from wardround.tasks.detect.model import View

# Cached features are moved onto cells of this size, at which the heads take them in.
_FEATURE_STRIDE = 16
# The refiner learns its boxes by heart if it sees many more crops than this.
_CROPS_PER_IMAGE = 2
# The grey value that pads an image. It stays black, whatever the image's black level.
_PADDING = 256
# A place far outside any image, where `grid_sample` gives zeros.
_NOWHERE = -9.0


class Example(NamedTuple):
    view: View
    labels: NDArray[np.int64]
    #: As fractions of the image.
    boxes: Array
    #: For each class, whether the image's site labels it.
    labelled: Sequence[bool]


class Batch(NamedTuple):
    #: The images as they were cached, padded to one size: (image, 1, y, x).
    greys: Tensor
    #: For each image, what each grey value becomes.
    tones: Tensor
    #: The canvas's pixel in row y and column x is taken from the place `columns[x] + rows[y]`.
    columns: Tensor
    rows: Tensor
    features: FeatureMap | None
    targets: Targets
    #: Some of the boxes as they were drawn, for the refiner: a turned box is only an estimate.
    unmoved: Targets

    def pixels(self) -> Tensor:
        """Return the augmented images, from 0 to 1."""
        toned = self.tones.gather(1, self.greys.flatten(1).long()).view(self.greys.shape)
        # This equals F.affine_grid, which is slow on a CPU and loses precision under autocast.
        grid = self.columns[:, :, None] + self.rows[..., None]
        return F.grid_sample(toned, grid.permute(0, 2, 3, 1), align_corners=False)

    def sources_of_unmoved(self) -> Tensor:
        """Return the image of each of `unmoved`, from 0 to 1."""
        images = self.greys.to(torch.uint8) / 255  # the padding wraps to 0
        return images.index_select(0, self.unmoved.image)


def batch_of(
    examples: Sequence[Example],
    changes: Sequence[Augmentation],
    side_multiple: int,
    rng: np.random.Generator,
) -> Batch:
    views = [example.view for example in examples]
    canvas = common_canvas(views, side_multiple)
    greys, shares = _padded([view.pixels for view in views], torch.int16, _PADDING)
    columns, rows = _sources(views, changes, canvas, 1)
    # From places in each image to places in its padded form.
    columns, rows = columns * shares[..., None], (rows + 1) * shares[..., None] - 1
    tones = np.array([[*change.tones(), 0] for change in changes])
    labelled = torch.tensor([example.labelled for example in examples])

    moved, unmoved = [], []
    for image, ((view, labels, fractions, _), change) in enumerate(
        zip(examples, changes, strict=True)
    ):
        boxes, visible = change.boxes(fractions, view, canvas)
        names = np.c_[np.full(len(labels), image), labels]
        moved.append(np.c_[names, boxes][visible])
        unmoved.append(np.c_[names, fractions * np.tile(view.size, 2)])
    for_refiner = rng.permutation(np.concatenate(unmoved))[: _CROPS_PER_IMAGE * len(examples)]
    return Batch(
        greys,
        _tensor(tones),
        _tensor(columns),
        _tensor(rows),
        _moved_features(views, changes, canvas),
        _targets(np.concatenate(moved), labelled),
        _targets(for_refiner, labelled),
    )


def _moved_features(
    views: Sequence[View], changes: Sequence[Augmentation], canvas: Array
) -> FeatureMap | None:
    """Warp the cached features like the image, which saves encoding the warped image."""
    if not (cached := [view.features for view in views if view.features is not None]):
        return None
    padded, shares = _padded(cached, torch.float16, 0)
    columns, rows = _sources(views, changes, canvas, _FEATURE_STRIDE)
    places = (columns[:, :, None] + rows[..., None]).transpose(0, 2, 3, 1)
    # Between the outermost cell's centre and the image's edge, that cell's features hold.
    outermost = 1 - 1 / np.array([one.shape[:0:-1] for one in cached])[:, None, None]
    grid = (places.clip(-outermost, outermost) + 1) * shares[:, None, None] - 1
    grid[np.abs(places).max(-1) > 1] = _NOWHERE
    return FeatureMap(padded, _tensor(grid))


def _sources(
    views: Sequence[View], changes: Sequence[Augmentation], canvas: Array, stride: int
) -> tuple[Array, Array]:
    each = [c.sources(view, canvas, stride) for view, c in zip(views, changes, strict=True)]
    return np.stack([columns for columns, _ in each]), np.stack([rows for _, rows in each])


def _padded(images: Sequence[Tensor], dtype: torch.dtype, fill: int) -> tuple[Tensor, Array]:
    """Stack images (channel, y, x), and return how much of the width and height each fills."""
    shapes = np.array([image.shape for image in images])
    stack = torch.full((len(images), *shapes.max(0).tolist()), fill, dtype=dtype)
    for place, image in zip(stack, images, strict=True):
        place[:, : image.shape[1], : image.shape[2]] = image
    return stack, (shapes / shapes.max(0))[:, :0:-1]


def _targets(rows: Array, labelled: Tensor) -> Targets:
    table = _tensor(rows)
    # Rounded up, so that more patients' batches have one form and can share a private step.
    longest = 2 ** np.ceil(np.log2((rows[:, 4:] - rows[:, 2:4]).max(initial=1)))
    return Targets(table[:, 0].long(), table[:, 1].long(), table[:, 2:], labelled, float(longest))


def _tensor(values: Array) -> Tensor:
    return torch.from_numpy(values.astype(np.float32, order="C"))
