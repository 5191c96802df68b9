"""The Muon optimiser (Jordan and others, 2024) for convolutions: orthogonalised momentum.

PyTorch's version takes only matrices, and always computes in bf16, which many CPUs only emulate.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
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
            # Kernels with as many outputs are worked on together, which saves many small calls.
            by_outputs = defaultdict(list)
            for kernel in group["params"]:
                if kernel.grad is not None:
                    by_outputs[len(kernel)].append(kernel)
            for kernels in by_outputs.values():
                updates = list(map(_matrix, self._nesterov(kernels), kernels, strict=True))
                factors = _orthogonalising_factors(updates)
                for kernel, factor, update in zip(kernels, factors, updates, strict=True):
                    _matrix(kernel, kernel).addmm_(factor, update, alpha=-group["lr"])

    def _nesterov(self, kernels: Sequence[Any]) -> Sequence[Tensor]:
        """Update the momenta, and return the Nesterov steps."""
        for kernel in kernels:
            if not self.state[kernel]:
                self.state[kernel]["momentum"] = torch.zeros_like(kernel)
        momenta = [self.state[kernel]["momentum"] for kernel in kernels]
        gradients = [kernel.grad for kernel in kernels]
        torch._foreach_lerp_(momenta, gradients, 1 - _MOMENTUM)
        return torch._foreach_lerp(gradients, momenta, _MOMENTUM)


def _matrix(values: Tensor, kernel: Tensor) -> Tensor:
    """Give each output a row, in the order of the kernel's memory, so that it needs no copy."""
    return (values if kernel.is_contiguous() else values.movedim(1, -1)).flatten(1)


def _orthogonalising_factors(matrices: Sequence[Tensor]) -> Tensor:
    """Return for each matrix the left factor that brings all of its singular values near 1.

    Each Newton-Schulz iteration multiplies from the left, so only small squares are iterated.
    """
    linear, cubic, quintic = _NEWTON_SCHULZ
    gram = torch.stack([matrix @ matrix.T for matrix in matrices])
    norm = gram.diagonal(dim1=1, dim2=2).sum(1).sqrt()[:, None, None] + 1e-12
    gram = gram / norm.square()

    def factor_for(gram: Tensor) -> Tensor:
        factor = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        factor.diagonal(dim1=1, dim2=2).add_(linear)
        return factor

    product = factor = factor_for(gram)
    for _ in range(_ITERATIONS - 1):
        gram = factor.bmm(gram).bmm(factor)
        factor = factor_for(gram)
        product = factor.bmm(product)
    return product / norm
