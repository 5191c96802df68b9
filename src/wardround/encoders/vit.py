"""A plain vision transformer (DINOv2, ViT) with LoRA on query and value.

It is written here, not taken from transformers, so that it can stop after any block, needs no
import of several seconds, and keeps its tensor names across releases.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wardround.encoders.projection import Projection


@dataclass(frozen=True)
class VitShape:
    width: int
    depth: int
    heads: int
    hidden_width: int
    patch: int
    pretraining_grid: int
    registers: int
    norm_eps: float
    pixel_mean: tuple[float, ...]
    pixel_std: tuple[float, ...]


class LowRank(nn.Module):
    """The `BA` of LoRA's `W + BA`. B starts at zero, so training starts at the pretrained model."""

    def __init__(self, width: int, rank: int) -> None:
        super().__init__()
        bound = 1 / math.sqrt(width)
        self.a = nn.Parameter(torch.empty(rank, width).uniform_(-bound, bound))
        self.b = nn.Parameter(torch.zeros(width, rank))

    def forward(self, tokens: Tensor) -> Tensor:
        return F.linear(F.linear(tokens, self.a), self.b)


class Adapter(nn.Module):
    """The low-rank updates of one block."""

    def __init__(self, width: int, rank: int) -> None:
        super().__init__()
        self.query = LowRank(width, rank)
        self.value = LowRank(width, rank)


def _attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    # In bf16, the fused CPU kernel takes three times as long as two matrix products.
    is_slow = query.is_cpu and query.dtype == torch.bfloat16
    if is_slow or torch._C._are_functorch_transforms_active():  # vmap has no rule for it
        scores = (query / math.sqrt(query.shape[-1])) @ key.transpose(-1, -2)
        return scores.softmax(-1) @ value
    return F.scaled_dot_product_attention(query, key, value)


class Block(nn.Module):
    def __init__(self, shape: VitShape) -> None:
        super().__init__()
        self.heads = shape.heads
        self.attention_norm = nn.LayerNorm(shape.width, shape.norm_eps)
        self.query = Projection(shape.width, shape.width)
        self.key = Projection(shape.width, shape.width)
        self.value = Projection(shape.width, shape.width)
        self.attention_out = Projection(shape.width, shape.width)
        self.attention_scale: Tensor | None = nn.Parameter(torch.ones(shape.width))
        self.mlp_norm = nn.LayerNorm(shape.width, shape.norm_eps)
        self.mlp_in = Projection(shape.width, shape.hidden_width)
        self.mlp_out = Projection(shape.hidden_width, shape.width)
        self.mlp_scale: Tensor | None = nn.Parameter(torch.ones(shape.width))

    def forward(self, tokens: Tensor, adapter: Adapter | None) -> Tensor:
        normed = self.attention_norm(tokens)
        query = self.query(normed, adapter.query(normed) if adapter else None)
        value = self.value(normed, adapter.value(normed) if adapter else None)
        by_head = (
            x.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for x in (query, self.key(normed), value)
        )
        attended = _attend(*by_head).transpose(1, 2).flatten(2)
        tokens = _residual(tokens, self.attention_out, attended, self.attention_scale)
        hidden = self.mlp_in.with_gelu(self.mlp_norm(tokens))
        return _residual(tokens, self.mlp_out, hidden, self.mlp_scale)

    def fold_scales(self) -> None:
        scales = {self.attention_out: self.attention_scale, self.mlp_out: self.mlp_scale}
        for layer, scale in scales.items():
            if scale is not None:
                layer.change(layer.weight * scale[:, None], layer.bias * scale)
        self.attention_scale = self.mlp_scale = None


def _residual(tokens: Tensor, layer: Projection, input: Tensor, scale: Tensor | None) -> Tensor:
    return layer(input, tokens) if scale is None else torch.addcmul(tokens, layer(input), scale)


class VisionTransformer(nn.Module):
    def __init__(self, shape: VitShape) -> None:
        super().__init__()
        self.shape = shape
        self.patches = nn.Conv2d(3, shape.width, shape.patch, stride=shape.patch)
        self.class_token = nn.Parameter(torch.zeros(1, 1, shape.width))
        registers = torch.zeros(1, shape.registers, shape.width)
        self.registers = nn.Parameter(registers) if shape.registers else None
        self.positions = nn.Parameter(torch.zeros(1, 1 + shape.pretraining_grid**2, shape.width))
        self.blocks = nn.ModuleList(Block(shape) for _ in range(shape.depth))
        self.norm = nn.LayerNorm(shape.width, shape.norm_eps)

    def forward(self, grey: Tensor, adapters: nn.ModuleList | None = None) -> Tensor:
        """Encode images (batch, 1, y, x) in [0, 1] as features (batch, channel, row, column)."""
        return self.maps_after([self.shape.depth], grey, adapters)[0]

    def maps_after(
        self, depths: Collection[int], grey: Tensor, adapters: nn.ModuleList | None = None
    ) -> list[Tensor]:
        statistics = zip(self.shape.pixel_mean, self.shape.pixel_std, strict=True)
        colours = torch.cat([(grey - mean) / std for mean, std in statistics], 1)
        patches = self.patches(colours.to(self.positions.dtype))
        batch, _, rows, columns = patches.shape
        prefix = self.class_token + self.positions[:, :1]
        if self.registers is not None:
            prefix = torch.cat([prefix, self.registers], 1)
        patch_tokens = (patches + self._positions_on(rows, columns)).flatten(2).transpose(1, 2)
        tokens = torch.cat([prefix.expand(batch, -1, -1), patch_tokens], 1)
        maps = []
        for index, block in enumerate(self.blocks[: max(depths)]):
            tokens = block(tokens, adapters[index] if adapters else None)
            if index + 1 in depths:
                features = self.norm(tokens[:, prefix.shape[1] :])
                maps.append(features.view(batch, rows, columns, -1).permute(0, 3, 1, 2))
        return maps

    def _positions_on(self, rows: int, columns: int) -> Tensor:
        side = self.shape.pretraining_grid
        table = self.positions[:, 1:].unflatten(1, (side, side)).permute(0, 3, 1, 2)
        # DINOv2 was pretrained with antialiased positions only in its form with registers.
        resized = F.interpolate(
            table.float(), (rows, columns), mode="bicubic", antialias=self.shape.registers > 0
        )
        return resized.to(table.dtype)

    def freeze(self, dtype: torch.dtype) -> None:
        """Stop training, fold the layer scales into the weights, and cast them to `dtype` once."""
        self.requires_grad_(False)
        for block in self.blocks:
            assert isinstance(block, Block)
            block.fold_scales()
        self.to(dtype)

    def absorb(self, adapters: nn.ModuleList) -> None:
        """Merge the LoRA adapters into the weights, so that they do not slow prediction down."""
        for name, update in adapters.named_modules():
            if isinstance(update, LowRank):
                layer = self.blocks.get_submodule(name)
                assert isinstance(layer, Projection)
                layer.change(layer.weight + update.b @ update.a, layer.bias)
