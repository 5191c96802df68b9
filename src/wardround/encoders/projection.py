"""A linear layer that calls oneDNN directly when it is frozen and on a CPU, for speed.

The weights are packed once into the processor's layout, and the bias, GELU and residual are fused
into the matrix product. It is meant for AVX-512, and gains nothing with AVX2 alone.
PyTorch offers this only through private operations, so each is tested before it is used.
"""

import platform
from functools import cache, cached_property
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# A hint for choosing the packed layout. The layer still accepts any number of tokens.
_USUAL_TOKENS = 1024


class Projection(nn.Linear):
    def forward(self, input: Tensor, residual: Tensor | None = None) -> Tensor:
        """Apply the layer, and add `residual` to the result if one is given."""
        if self._uses_onednn(input):
            return cast(Tensor, _FrozenProduct.apply(input, residual, self))
        return super().forward(input) if residual is None else super().forward(input) + residual

    def with_gelu(self, input: Tensor) -> Tensor:
        if self._uses_onednn(input) and not input.requires_grad:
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

    def _uses_onednn(self, input: Tensor) -> bool:
        if self.weight.requires_grad or torch.compiler.is_exporting():
            return False
        if torch._C._are_functorch_transforms_active():  # vmap has no rule for these operations
            return False
        return input.is_cpu and input.dtype == self.weight.dtype and _onednn_has(input.dtype)


@cache
def _onednn_has(dtype: torch.dtype) -> bool:
    """Test each private operation once, so that a change in PyTorch only slows a run down."""
    try:
        # On ARM, the fused operations are slower. On an older x86, bf16 raises an error below.
        if not torch.backends.mkldnn.is_available() or platform.machine() in ("aarch64", "arm64"):
            return False
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            weight = torch.arange(64.0).sin().view(8, 8).to(dtype)
            tokens, bias, packed = weight.cos()[None], weight[0], _packed(weight)
            plain = F.linear(tokens, weight, bias)
            found = [_product(tokens, packed, bias, name) for name in ("none", "gelu")]
            found.append(_product_onto(tokens, packed, bias, tokens))
            expected = torch.cat([plain, F.gelu(plain), plain + tokens])
            tolerance = 0.1 if dtype.itemsize < 4 else 1e-5
            return torch.allclose(torch.cat(found), expected, atol=tolerance)
    except AttributeError, RuntimeError, TypeError:
        return False


class _FrozenProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tokens: Tensor, residual: Tensor | None, layer: Projection) -> Tensor:
        ctx.layer = layer
        if residual is None:
            return _product(tokens, layer.packed, layer.bias)
        residual = residual.to(tokens.dtype).contiguous()
        return _product_onto(tokens, layer.packed, layer.bias, residual)

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        (grad,), (tokens_need_grad, residual_needs_grad, _) = grad_outputs, ctx.needs_input_grad
        grad_tokens = _product(grad, ctx.layer.packed_transpose) if tokens_need_grad else None
        return grad_tokens, grad if residual_needs_grad else None, None


def _packed(weight: Tensor) -> Tensor:
    return cast(Tensor, torch.ops.mkldnn._reorder_linear_weight(weight, _USUAL_TOKENS))


def _product(
    tokens: Tensor, packed: Tensor, bias: Tensor | None = None, activation: str = "none"
) -> Tensor:
    linear = torch.ops.mkldnn._linear_pointwise
    return cast(Tensor, linear(tokens, packed, bias, activation, [], "none"))


def _product_onto(tokens: Tensor, packed: Tensor, bias: Tensor, residual: Tensor) -> Tensor:
    linear = torch.ops.mkldnn._linear_pointwise
    return cast(Tensor, linear.binary(tokens, residual, packed, bias, "add"))
