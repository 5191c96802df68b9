"""A transformer's linear layer, which on a CPU goes straight to oneDNN while it is frozen.

The weights are then laid out once for the processor, and the bias, the GELU and the residual are
applied in the product's own pass. On AMD cores, oneDNN's fp32 is also faster than MKL's.
"""

from functools import cache, cached_property
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# Only a hint for the layout: any number of tokens may follow.
_USUAL_TOKENS = 1024


class Projection(nn.Linear):
    def forward(self, input: Tensor, onto: Tensor | None = None) -> Tensor:
        """With `onto`, the result is added to that."""
        if self._goes_to_onednn(input):
            result: Tensor = _FrozenProduct.apply(input, onto, self)
            return result
        return super().forward(input) if onto is None else super().forward(input) + onto

    def with_gelu(self, input: Tensor) -> Tensor:
        if self._goes_to_onednn(input) and not input.requires_grad:
            return _product(input, self.packed, self.bias, "gelu")
        return F.gelu(self(input))

    @torch.no_grad()
    def change(self, weight: Tensor, bias: Tensor) -> None:
        self.weight.copy_(weight)
        self.bias.copy_(bias)
        for stale in ("packed", "packed_transpose"):
            vars(self).pop(stale, None)

    @cached_property
    def packed(self) -> Tensor:
        return _packed(self.weight)

    @cached_property
    def packed_transpose(self) -> Tensor:
        return _packed(self.weight.T.contiguous())

    def _goes_to_onednn(self, input: Tensor) -> bool:
        if self.weight.requires_grad or torch.compiler.is_exporting():
            return False
        return input.is_cpu and input.dtype == self.weight.dtype and _onednn_has(input.dtype)


@cache
def _onednn_has(dtype: torch.dtype) -> bool:
    """On ARM, fusing would lose its fast products. It refuses bf16 on an older processor."""
    if not torch.backends.mkldnn.is_available() or torch.ops.mkldnn._is_mkldnn_acl_supported():
        return False
    return dtype == torch.float32 or bool(torch.ops.mkldnn._is_mkldnn_bf16_supported())


class _FrozenProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tokens: Tensor, onto: Tensor | None, layer: Projection) -> Tensor:
        ctx.layer = layer
        if onto is None:
            return _product(tokens, layer.packed, layer.bias)
        added: Tensor = torch.ops.mkldnn._linear_pointwise.binary(
            tokens, onto.to(tokens.dtype).contiguous(), layer.packed, layer.bias, "add"
        )
        return added

    @staticmethod
    def backward(ctx: Any, *slopes: Tensor) -> tuple[Tensor | None, ...]:
        (slope,), (of_tokens, of_onto, _) = slopes, ctx.needs_input_grad
        through = _product(slope, ctx.layer.packed_transpose) if of_tokens else None
        return through, slope if of_onto else None, None


def _packed(weight: Tensor) -> Tensor:
    packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight, _USUAL_TOKENS)
    return packed


def _product(
    tokens: Tensor, packed: Tensor, bias: Tensor | None = None, activation: str = "none"
) -> Tensor:
    result: Tensor = torch.ops.mkldnn._linear_pointwise(
        tokens, packed, bias, activation, [], "none"
    )
    return result
