"""Load any other encoder with transformers, which is imported lazily since that takes seconds."""

from typing import Any

import torch
from torch import nn

from wardround.core.errors import InputError
from wardround.encoders.pretrained import Pretrained
from wardround.encoders.vit import VisionTransformer


def output_width(source: Pretrained) -> int:
    config = source.config
    width = config.get("hidden_size") or config.get("dim") or config.get("hidden_sizes", [0])[-1]
    if not width:
        raise InputError(
            f"The encoder {source.name} states no hidden size. Give a plain image or text encoder."
        )
    return int(width)


def load_model(source: Pretrained) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        model, report = transformers.AutoModel.from_pretrained(
            source.folder,
            use_safetensors=True,
            trust_remote_code=False,
            dtype=torch.float32,
            output_loading_info=True,
        )
    except Exception as error:  # each architecture fails in its own way
        raise InputError(f"The encoder {source.name} cannot be loaded: {error}") from error
    # transformers would initialise missing weights at random, with only a warning.
    if missing := sorted(name for name in report["missing_keys"] if "pooler" not in name):
        raise InputError(f"The encoder {source.name} is incomplete: it lacks {missing[0]}.")
    return model


def freeze(encoder: nn.Module, dtype: torch.dtype) -> None:
    """Stop training the encoder, and cast its weights once so that autocast need not each time."""
    for layer in encoder.requires_grad_(False).modules():
        if isinstance(layer, VisionTransformer):
            layer.freeze(dtype)
        elif isinstance(layer, nn.Linear | nn.Conv2d):
            layer.to(dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]


def load_tokenizer(source: Pretrained) -> Any:
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(source.folder, trust_remote_code=False)
    # If the tokenizer's files are missing, transformers silently builds an empty one.
    if len(tokenizer) <= len(tokenizer.all_special_tokens):
        raise InputError(f"The encoder {source.name} has no tokenizer. Add its tokenizer.json.")
    return tokenizer
