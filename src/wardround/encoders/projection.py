"""A transformer's linear layer, which on a CPU goes straight to oneDNN while it is frozen.

The weights are then laid out once for the processor, and the bias, the GELU and the residual are
applied in the product's own pass. On AMD cores, oneDNN's fp32 is also faster than MKL's.
PyTorch offers this only through private operations, so each is tested before it is used.
"""

import platform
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
    """Try each operation once, so that a change in PyTorch costs speed and not the run."""
    try:
        # On ARM, fusing would lose the fast products. An older processor raises an error on bf16.
        if not torch.backends.mkldnn.is_available() or platform.machine() in ("aarch64", "arm64"):
            return False
        with torch.no_grad(), torch.autocast("cpu", enabled=False):
            weight = torch.arange(64.0).sin().view(8, 8).to(dtype)
            tokens, bias, packed = weight.cos()[None], weight[0], _packed(weight)
            plain = F.linear(tokens, weight, bias)
            found = [_product(tokens, packed, bias, name) for name in ("none", "gelu")]
            found.append(_product_onto(tokens, packed, bias, tokens))
            expected = torch.cat([plain, F.gelu(plain), plain + tokens])
            return torch.allclose(
                torch.cat(found), expected, atol=0.1 if dtype.itemsize < 4 else 1e-5
            )
    except AttributeError, RuntimeError, TypeError:
        return False


class _FrozenProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tokens: Tensor, onto: Tensor | None, layer: Projection) -> Tensor:
        ctx.layer = layer
        if onto is None:
            return _product(tokens, layer.packed, layer.bias)
        return _product_onto(tokens, layer.packed, layer.bias, onto.to(tokens.dtype).contiguous())

    @staticmethod
    def backward(ctx: Any, *grad_outputs: Tensor) -> tuple[Tensor | None, ...]:
        (grad_output,), (of_tokens, of_onto, _) = grad_outputs, ctx.needs_input_grad
        through = _product(grad_output, ctx.layer.packed_transpose) if of_tokens else None
        return through, grad_output if of_onto else None, None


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


def _product_onto(tokens: Tensor, packed: Tensor, bias: Tensor, onto: Tensor) -> Tensor:
    result: Tensor = torch.ops.mkldnn._linear_pointwise.binary(tokens, onto, packed, bias, "add")
    return result
