"""Find pretrained weights, by hub name or folder, and load them under our own tensor names."""

import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file

from wardround.core.errors import InputError
from wardround.encoders.vit import VisionTransformer, VitShape

_FILES = ("config.json", "model.safetensors")
_IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
_PIXEL_STATISTICS = {
    "dinov2": _IMAGENET,
    "dinov2_with_registers": _IMAGENET,
    "vit": ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5)),
}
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


@dataclass(frozen=True)
class Pretrained:
    """A checkpoint on this machine, with the hash by which a model recognises its encoder."""

    name: str
    folder: Path
    sha256: str


def find_pretrained(name: str, expected_sha256: str | None = None) -> Pretrained:
    """`name` is a hub name or an absolute folder. A copy in $WARDROUND_ENCODERS comes first."""
    shelf = os.environ.get("WARDROUND_ENCODERS")
    if shelf and (Path(shelf) / Path(name).name).is_dir():
        folder = Path(shelf) / Path(name).name
    else:
        folder = Path(name) if Path(name).is_absolute() else _from_hub(name)
    if not folder.is_dir():
        raise InputError(f"The encoder folder {name} does not exist. {_carry_in(name)}")
    for file in _FILES:
        if not (folder / file).is_file():
            raise InputError(
                f"The encoder {name} has no {file}. Save it with transformers' save_pretrained; "
                "pickled weights (.bin, .pt) are never read."
            )
    with (folder / "model.safetensors").open("rb") as weights:
        sha256 = hashlib.file_digest(weights, "sha256").hexdigest()
    if expected_sha256 not in (None, sha256):
        raise InputError(
            f"The encoder in {folder} is not the one that this model was made with: its SHA-256 "
            f"is {sha256}, not {expected_sha256}. {_carry_in(name)}"
        )
    return Pretrained(name, folder, sha256)


def _carry_in(name: str) -> str:
    return (
        f"To use a copy, put its {' and '.join(_FILES)} in DIR/{Path(name).name}, and set the "
        "environment variable WARDROUND_ENCODERS to DIR."
    )


def _from_hub(name: str) -> Path:
    try:
        # With the files at hand, no request leaves the machine.
        cached = [huggingface_hub.try_to_load_from_cache(name, file) for file in _FILES]
        paths = [
            path if isinstance(path, str) else _download(name, file)
            for file, path in zip(_FILES, cached, strict=True)
        ]
    except Exception as error:  # the hub's failures share no base class
        raise InputError(
            f"The encoder '{name}' is not a folder, and it could not be downloaded from the "
            f"Hugging Face hub ({type(error).__name__}). Check the name. {_carry_in(name)}"
        ) from error
    return Path(paths[0]).parent


def _download(name: str, file: str) -> str:
    # Otherwise the request tells the hub about this machine's software.
    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True
    return huggingface_hub.hf_hub_download(name, file)


def load_vit(source: Pretrained, depth: int | None = None) -> VisionTransformer:
    """The encoder with its first `depth` blocks, or with all that it has."""
    try:
        config = json.loads((source.folder / "config.json").read_bytes())
        shape = _vit_shape(source, config, depth)
        published = load_file(source.folder / "model.safetensors")
        weights = {
            _our_name(name, config["model_type"]): value for name, value in published.items()
        }
        with torch.device("meta"):
            encoder = VisionTransformer(shape)
        names = list(encoder.state_dict())
        if config["model_type"] == "vit":  # it has no layer scale
            weights |= {name: torch.ones(shape.width) for name in names if name.endswith("_scale")}
        encoder.load_state_dict({name: weights[name].float() for name in names}, assign=True)
    except (KeyError, ValueError, RuntimeError, SafetensorError) as error:
        raise InputError(f"The encoder {source.name} is damaged or incomplete: {error}") from error
    return encoder


def _vit_shape(source: Pretrained, config: dict[str, Any], depth: int | None) -> VitShape:
    kind = config["model_type"]
    plain_mlp = config["hidden_act"] == "gelu" and not config.get("use_swiglu_ffn")
    if kind not in _PIXEL_STATISTICS or not plain_mlp:
        raise InputError(
            f"The encoder {source.name} is a '{kind}' model that wardround cannot run. It runs "
            f"these, with GELU blocks: {', '.join(_PIXEL_STATISTICS)}."
        )
    width, blocks = config["hidden_size"], config["num_hidden_layers"]
    mean, std = _PIXEL_STATISTICS[kind]
    return VitShape(
        width=width,
        depth=min(depth or blocks, blocks),
        heads=config["num_attention_heads"],
        hidden_width=config["intermediate_size"]
        if kind == "vit"
        else int(width * config["mlp_ratio"]),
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
