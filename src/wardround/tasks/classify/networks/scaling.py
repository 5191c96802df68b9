"""Each feature's mean and spread over all training sites, found from their sums."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wardround.core.privacy.dp_sgd import NoisySum

# The mean squared z-score is 1 for a typical image, and seldom above this for an undamaged one.
_FAMILIAR = 1.5
# Each patient adds a vector no longer than 1: this for the count, then their mean direction.
_COUNT_WEIGHT = 0.3


def moment_sums(batches: Iterable[Tensor], width: int) -> Tensor:
    """The count, the sum and the sum of squares, as three rows."""
    sums = torch.zeros(3, width, dtype=torch.float64)
    for batch in batches:
        values = batch.detach().cpu().double()
        sums += torch.stack([torch.ones_like(values), values, values**2]).sum(1)
    return sums


class Scaling(nn.Module):
    count: Tensor
    mean: Tensor
    spread: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("count", torch.tensor(0))
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))

    def sums(self, batches: Iterable[Tensor]) -> Tensor:
        return moment_sums(batches, len(self.mean))

    def fit(self, sums: Tensor) -> None:
        """Fit to the sums. The count stays 0 if all cases are alike, such as "see PACS" reports."""
        count = int(sums[0, 0])
        mean = sums[1] / max(count, 1)
        variance = (sums[2] / max(count, 1) - mean**2).clamp(min=0)
        if variance.sum() > 1e-6 * mean.square().sum():
            self.count.fill_(count)
            self.mean.copy_(mean)
            # A feature that hardly varies is not blown up to the size of the others.
            self.spread.copy_((variance + 1e-3 * variance.mean()).sqrt())

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) / self.spread

    def typical(self, features: Tensor) -> Tensor:
        """Return the training sites' mean, in the units of each row of `features`."""
        return self.mean

    def strangeness(self, features: Tensor) -> Tensor:
        """Return 1 for an image like the training data, and more the further away it lies."""
        distance: Tensor = self(features).square().mean(1) / _FAMILIAR
        return torch.where(self.count > 0, distance.clamp(min=1), 1.0)


class DirectionScaling(Scaling):
    """Normalises, centres and normalises again. It needs no spread, and no bound on a feature."""

    def sums(self, batches: Iterable[Tensor]) -> Tensor:
        return super().sums(map(F.normalize, batches))

    def private_sums(self, patients: Iterable[Tensor], noisy_sum: NoisySum, share: float) -> Tensor:
        """Return a noisy version of `sums`, from each patient's features. The squares stay 0."""
        rest = math.sqrt(1 - _COUNT_WEIGHT**2)
        means = (F.normalize(features).mean(0) * rest for features in patients)
        rows = (F.pad(mean, (1, 0), value=_COUNT_WEIGHT) for mean in means)
        total, sums = noisy_sum(rows, 1 + len(self.mean), share), self.sums([])
        sums[0], sums[1] = total[0] / _COUNT_WEIGHT, total[1:] / rest
        return sums

    def fit(self, sums: Tensor) -> None:
        if sums.any():
            count = max(float(sums[0, 0]), 1)  # noise may have taken it below 0
            self.count.fill_(round(count))
            self.mean.copy_(sums[1] / max(count, float(sums[1].norm()) / 2))

    def typical(self, features: Tensor) -> Tensor:
        return self.mean * features.square().sum(1, keepdim=True).sqrt()

    def forward(self, features: Tensor) -> Tensor:
        return F.normalize(F.normalize(features) - self.mean) * math.sqrt(len(self.mean))
