"""Load a published vision transformer under our own tensor names."""

from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch.overrides import TorchFunctionMode

from wardround.core.errors import InputError
from wardround.encoders.pretrained import Pretrained
from wardround.encoders.vit import VisionTransformer, VitShape

_KINDS = ("dinov2", "dinov2_with_registers", "vit")
# From the names in published checkpoints, which `save_pretrained` also writes, to ours.
_RENAMES = {
    "embeddings.cls_token": "class_token",
    "embeddings.register_tokens": "registers",
    "embeddings.position_embeddings": "positions",
    "embeddings.patch_embeddings.projection": "patches",
    "encoder.layer": "blocks",
    "attention.attention.": "",
    "attention.output.dense": "attention_out",
    "layer_scale1.lambda1": "attention_scale",
    "layer_scale2.lambda1": "mlp_scale",
    "norm1": "attention_norm",
    "norm2": "mlp_norm",
    "layernorm_before": "attention_norm",
    "layernorm_after": "mlp_norm",
    "layernorm": "norm",
    "mlp.fc1": "mlp_in",
    "mlp.fc2": "mlp_out",
    "intermediate.dense": "mlp_in",
    "output.dense": "mlp_out",
}


class _WithoutInitialValues(TorchFunctionMode):
    """Skip `nn.init`. On the meta device it has no effect, but imports SymPy, which is slow."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__module__", None) == "torch.nn.init":
            return None
        return func(*args, **(kwargs or {}))


def is_plain_vit(config: dict[str, Any]) -> bool:
    plain_mlp = config.get("hidden_act") == "gelu" and not config.get("use_swiglu_ffn")
    return config.get("model_type") in _KINDS and plain_mlp


def load_vit(source: Pretrained, depth: int | None = None) -> VisionTransformer:
    """Load the encoder with its first `depth` blocks, or with all of them."""
    try:
        kind, shape = source.config["model_type"], _vit_shape(source, depth)
        published = load_file(source.folder / "model.safetensors")
        weights = {_our_name(name, kind): value for name, value in published.items()}
        with torch.device("meta"), _WithoutInitialValues():
            encoder = VisionTransformer(shape)
        names = list(encoder.state_dict())
        if kind == "vit":  # it has no layer scale
            weights |= {name: torch.ones(shape.width) for name in names if name.endswith("_scale")}
        encoder.load_state_dict({name: weights[name].float() for name in names}, assign=True)
    except (KeyError, ValueError, RuntimeError, SafetensorError) as error:
        raise InputError(f"The encoder {source.name} is damaged or incomplete: {error}") from error
    return encoder


def _vit_shape(source: Pretrained, depth: int | None) -> VitShape:
    config, kind = source.config, source.config["model_type"]
    if not is_plain_vit(config):
        raise InputError(
            f"The encoder {source.name} is a '{kind}' model that this task cannot use. It takes "
            f"these, with GELU blocks: {', '.join(_KINDS)}."
        )
    width, blocks = config["hidden_size"], config["num_hidden_layers"]
    mean, std = source.pixel_statistics
    hidden = config["intermediate_size"] if kind == "vit" else int(width * config["mlp_ratio"])
    return VitShape(
        width=width,
        depth=min(depth or blocks, blocks),
        heads=config["num_attention_heads"],
        hidden_width=hidden,
        patch=config["patch_size"],
        pretraining_grid=config["image_size"] // config["patch_size"],
        registers=config.get("num_register_tokens", 0),
        norm_eps=config["layer_norm_eps"],
        pixel_mean=mean,
        pixel_std=std,
    )


def _our_name(name: str, model_type: str) -> str:
    name = name.removeprefix(f"{model_type}.")  # a classifier's checkpoint nests its encoder
    for theirs, ours in _RENAMES.items():
        name = name.replace(theirs, ours)
    return name
