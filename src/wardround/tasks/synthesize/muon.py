"""Muon (Jordan and others, 2024) for convolutions: momentum, with equal steps in all directions.

PyTorch's own takes only matrices, and always computes in bf16, which many CPUs only emulate.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

_MOMENTUM = 0.9
_ITERATIONS = 5
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)


class Muon(Optimizer):
    def __init__(self, kernels: Iterable[Tensor], peak: float, dtype: torch.dtype) -> None:
        super().__init__(kernels, {"lr": peak, "peak": peak})
        self._dtype = dtype

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> Any:
        for group in self.param_groups:
            for kernel in group["params"]:
                state = self.state[kernel]
                if not state:
                    state["momentum"] = torch.zeros_like(kernel)
                state["momentum"].lerp_(kernel.grad, 1 - _MOMENTUM)
                # Channels last, as the kernels lie in memory.
                ahead = kernel.grad.lerp(state["momentum"], _MOMENTUM).permute(0, 2, 3, 1)
                even = _orthogonalised(ahead.flatten(1), self._dtype).view(ahead.shape)
                kernel.sub_(even.permute(0, 3, 1, 2), alpha=group["lr"])


def _orthogonalised(matrix: Tensor, dtype: torch.dtype) -> Tensor:
    """The same singular vectors, with all singular values near 1."""
    linear, cubic, quintic = _NEWTON_SCHULZ
    matrix = (matrix / (matrix.norm() + 1e-12)).to(dtype)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        mixed = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrix = torch.addmm(matrix, mixed, matrix, beta=linear)
    return matrix
