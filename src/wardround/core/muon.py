"""The Muon optimiser (Jordan and others, 2024) for convolutions: orthogonalised momentum.

PyTorch's version takes only matrices, and always computes in bf16, which many CPUs only emulate.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import reduce
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer

_MOMENTUM = 0.9
_ITERATIONS = 5
_NEWTON_SCHULZ = (3.4445, -4.775, 2.0315)


class Muon(Optimizer):
    def __init__(self, kernels: Iterable[Tensor], peak: float) -> None:
        super().__init__(kernels, {"lr": peak, "peak": peak})

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> Any:
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for kernel in group["params"]:
                if kernel.grad is not None:
                    by_shape[kernel.shape].append(kernel)
            for kernels in by_shape.values():
                updates = torch.stack([self._nesterov(kernel) for kernel in kernels])
                steps = _orthogonalised(updates.flatten(2)).view(updates.shape)
                for kernel, step in zip(kernels, steps, strict=True):
                    kernel.sub_(step.permute(0, 3, 1, 2), alpha=group["lr"])

    def _nesterov(self, kernel: Tensor) -> Tensor:
        """Update the momentum and return the Nesterov step, channels last as in memory."""
        assert kernel.grad is not None
        state = self.state[kernel]
        if not state:
            state["momentum"] = torch.zeros_like(kernel)
        state["momentum"].lerp_(kernel.grad, 1 - _MOMENTUM)
        return kernel.grad.lerp(state["momentum"], _MOMENTUM).permute(0, 2, 3, 1)


def _orthogonalised(matrices: Tensor) -> Tensor:
    """Bring all singular values near 1 by Newton-Schulz iteration, keeping the singular vectors.

    Each iteration multiplies from the left, so only the small square factors are iterated.
    """
    linear, cubic, quintic = _NEWTON_SCHULZ
    matrices = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    gram, factors = matrices @ matrices.mT, []
    for _ in range(_ITERATIONS):
        factor = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        factor.diagonal(dim1=1, dim2=2).add_(linear)
        gram = factor @ gram @ factor
        factors.append(factor)
    return reduce(torch.bmm, reversed(factors)) @ matrices
