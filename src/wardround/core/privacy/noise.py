"""The Gaussian mechanism, with random numbers that nobody outside the site can foresee."""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from wardround.core.privacy.keys import stream


class Noise:
    """NumPy's and PyTorch's generators can be worked out from their output. A cipher cannot."""

    def __init__(self, key: bytes) -> None:
        self._stream = stream(key)

    def seed(self, size: int) -> int:
        return int.from_bytes(self._stream.update(bytes(size)))

    def uniform(self, count: int) -> NDArray[np.float64]:
        """Between 0 and 1, and never either."""
        bits = np.frombuffer(self._stream.update(bytes(8 * count)), np.uint64)
        return ((bits >> 12) + 0.5) / 2**52

    def sum_of(self, rows: Iterable[Tensor], width: int, bound: float, multiplier: float) -> Tensor:
        """Each row is a patient's, and counts with a length of at most `bound`. In float64."""
        total = torch.zeros((), dtype=torch.float64)
        for row in rows:
            exact = row.double()
            # Passed on, a NaN would tell that this patient is here.
            total = total + (exact * (bound / exact.norm().clamp(min=bound))).nan_to_num_(0, 0, 0)
        normal: Tensor = torch.special.ndtri(torch.from_numpy(self.uniform(width)))
        return normal.mul_(multiplier * bound).add_(total.cpu())
