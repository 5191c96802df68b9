"""The default recipe: remove the shading of the whole slice, and then correct what is left."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.optim import Optimizer

from wardround.core.task import Trained
from wardround.core.work import LocalWork
from wardround.imaging.volumes.geometry import Voxels, bounds
from wardround.imaging.volumes.hounsfield import without_haze
from wardround.tasks.synthesize.augmentation import as_another_scanner
from wardround.tasks.synthesize.learning import PreparedSlices
from wardround.tasks.synthesize.rescanning import rescanned, window
from wardround.tasks.synthesize.residual import (
    HU_PER_DENSITY,
    MARGIN_MM,
    ResidualLearner,
    loss_of,
    patch_corner,
)
from wardround.tasks.synthesize.residual_network import NEIGHBOURS, TwoStages, coarse_view
from wardround.tasks.synthesize.scans import ConeBeamScan
from wardround.tasks.synthesize.slices import Slice

_RESCANNED_SHARE = 0.33
_SHADING_WEIGHT = 0.5
# Air pockets up to this width and bone above this density count this much more in the loss.
_POCKET_MM, _DENSE_BONE, _EXTRA_WEIGHT = 25, 1.5, 1.0


class _Example(NamedTuple):
    #: Whole slices, as (scan, CT and mask; slice; row; column).
    slab: Tensor
    #: Where the second stage's patch starts.
    corner: tuple[int, int]
    is_rescanned: bool


class TwoStageLearner(ResidualLearner):
    network = TwoStages
    _corrector: TwoStages

    def _hu_of(self, scan: ConeBeamScan) -> Voxels:
        return without_haze(scan.hu)

    def train(
        self, prepared: PreparedSlices, optimisers: Mapping[str, Optimizer], work: LocalWork
    ) -> Trained:
        def load(examples: list[int], rng: np.random.Generator) -> list[_Example]:
            return [self._example(prepared.slices.read(n, NEIGHBOURS), rng) for n in examples]

        cases, size = len(prepared.slices), self._options.batch_size
        work.fit(self.model, optimisers.values(), cases, size, load, self._loss_of_both_stages)
        return Trained({"generator": work.examples})

    def _example(self, stored: Slice, rng: np.random.Generator) -> _Example:
        """Flip a slab at random, perhaps scan it again, and choose its patch."""
        head_to_foot, left_to_right = rng.choice([-1, 1], 2)
        slab = torch.from_numpy(stored[:, ::head_to_foot, :, ::left_to_right].astype(np.float32))
        slab[:2] /= HU_PER_DENSITY
        is_rescanned = False
        if rng.random() < _RESCANNED_SHARE:
            other = rescanned(slab, self.pixel_mm, rng)
            # A field of view between two arms may hold nothing.
            if (mask := other[2, NEIGHBOURS, None].numpy() > 0).any():
                margin = math.ceil(MARGIN_MM / self.pixel_mm * rng.uniform(1, 4))
                _, rows, columns = bounds(mask, [0, margin, margin])
                slab, is_rescanned = other[..., rows, columns], True
        return _Example(
            slab, patch_corner(slab[2, NEIGHBOURS].numpy(), self._patch, rng), is_rescanned
        )

    def _loss_of_both_stages(self, batch: Sequence[_Example]) -> Tensor:
        for slab, _, is_rescanned in batch:
            if not is_rescanned:  # slabs differ in size, so each is augmented by itself
                slab[0] = as_another_scanner(slab[None, 0], slab[None, 1])[0]
        coarse_views = torch.cat([coarse_view(example.slab[None, 0]) for example in batch])
        log_gains = self._corrector.log_gain(coarse_views)
        shading_errors, patches, gain_patches = [], [], []
        for (slab, corner, _), coarse in zip(batch, log_gains, strict=True):
            log_gain = functional.interpolate(coarse[None], slab.shape[2:], mode="bilinear")[0]
            cbct, ct, mask = slab[:, NEIGHBOURS]
            shading_errors.append(((cbct * log_gain.exp() - ct).abs() * mask).sum() / mask.sum())
            patches.append(window(slab, corner, self._patch))
            gain_patches.append(window(log_gain, corner, self._patch))
        (cbct, ct, masks), log_gain = torch.stack(patches, 1), torch.stack(gain_patches)
        flat, mask = cbct * log_gain.exp(), masks[:, NEIGHBOURS]
        correction, expected = self._corrector.detail(flat, log_gain)
        weights = tissue_weights(ct[:, NEIGHBOURS], self.pixel_mm)
        detail = loss_of(flat[:, NEIGHBOURS] + correction, expected, ct, mask, weights)
        # The first stage's own loss covers the whole slice, and keeps its output a true gain.
        return detail + _SHADING_WEIGHT * torch.stack(shading_errors).mean()


def tissue_weights(ct: Tensor, pixel_mm: float) -> Tensor:
    """Weigh air pockets and dense bone more, with their borders so as not to make them grow."""

    def dilated(images: Tensor, reach: int) -> Tensor:
        rows = functional.max_pool2d(images, (2 * reach + 1, 1), 1, (reach, 0))
        return functional.max_pool2d(rows, (1, 2 * reach + 1), 1, (0, reach))

    reach, soft = max(1, int(_POCKET_MM / 2 / pixel_mm)), ct.clamp(max=1)
    pockets = -dilated(-dilated(soft, reach), reach) - soft > 0.4
    return 1 + _EXTRA_WEIGHT * dilated((pockets | (ct > _DENSE_BONE)).float(), 1)
