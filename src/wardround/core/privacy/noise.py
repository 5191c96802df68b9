"""The Gaussian mechanism, with random numbers that nobody outside the site can predict."""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wardround.core.privacy.keys import stream


class Noise:
    """Random numbers from a cipher, since NumPy's and PyTorch's can be predicted from output."""

    def __init__(self, key: bytes) -> None:
        self._stream = stream(key)

    def seed(self, size: int) -> int:
        return int.from_bytes(self._stream.update(bytes(size)))

    def uniform(self, count: int) -> NDArray[np.float64]:
        """Draw numbers strictly between 0 and 1."""
        bits = np.frombuffer(self._stream.update(bytes(8 * count)), np.uint64)
        return ((bits >> 12) + 0.5) / 2**52

    def sum_of(self, rows: Iterable[Tensor], width: int, bound: float, multiplier: float) -> Tensor:
        """Clip each patient's row to norm `bound`, sum in float64, and add Gaussian noise.

        Each of `rows` is one row, or a matrix of several. The result is on their device.
        """
        total = torch.zeros((), dtype=torch.float64)
        for row in rows:
            exact = torch.atleast_2d(row).double()
            clipped = exact * (bound / exact.norm(dim=1, keepdim=True).clamp(min=bound))
            # Replace NaN by zero, because a NaN in the sum would reveal that this patient is in it.
            total = total + clipped.nan_to_num_(0, 0, 0).sum(0)
        normal: Tensor = torch.special.ndtri(torch.from_numpy(self.uniform(width)))
        return normal.mul_(multiplier * bound).to(total.device, non_blocking=True).add_(total)
