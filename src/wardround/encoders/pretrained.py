"""Find pretrained weights by hub name or folder, and identify them by their hash."""

import functools
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub
from huggingface_hub import constants as hub_settings

from wardround.core.errors import InputError
from wardround.core.files import make_folder, read_json, replacing, sha256_of_file
from wardround.core.seeds import digest

_FILES = ("config.json", "model.safetensors")
_PREPROCESSOR = "preprocessor_config.json"
_VOCABULARIES = (
    "tokenizer.json",
    "vocab.txt",
    "vocab.json",
    "spiece.model",
    "sentencepiece.bpe.model",
)
_TOKENIZER_SETTINGS = ("tokenizer_config.json", "special_tokens_map.json", "merges.txt")
_SMALL_FILES = ("config.json", _PREPROCESSOR, *_VOCABULARIES, *_TOKENIZER_SETTINGS)
_MAX_TIMEOUT_SECONDS = 600
_IMAGENET_MEAN_STD = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
_VIT_MEAN_STD = ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5))


@dataclass(frozen=True)
class Pretrained:
    """A checkpoint on this machine, with the hash by which a model recognises its encoder."""

    name: str
    folder: Path

    @property
    def pixel_statistics(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """The mean and deviation that its images are normalised with."""
        file = self.folder / _PREPROCESSOR
        stated = read_json(file) if file.is_file() else {}
        mean, std = _VIT_MEAN_STD if self.config.get("model_type") == "vit" else _IMAGENET_MEAN_STD
        return tuple(stated.get("image_mean", mean)), tuple(stated.get("image_std", std))

    @functools.cached_property
    def sha256(self) -> str:
        """The hash of the weights, a "+", and a short hash of the normalisation and vocabulary."""
        vocabulary = [
            sha256_of_file(self.folder / f) for f in _VOCABULARIES if (self.folder / f).is_file()
        ]
        preparation = digest(self.pixel_statistics, vocabulary[:1])[:8]
        return f"{sha256_of_file(self.folder / 'model.safetensors')}+{preparation}"

    @functools.cached_property
    def config(self) -> dict[str, Any]:
        return dict(read_json(self.folder / "config.json"))

    def copy_to(self, shelf: Path) -> Path:
        """Copy the files to where they are found when WARDROUND_ENCODERS is set to `shelf`."""
        folder = make_folder(shelf / Path(self.name).name)
        for file in (*_SMALL_FILES, "model.safetensors"):
            if (self.folder / file).is_file():
                with replacing(folder / file) as partial:
                    (self.folder / file).copy(partial)
        return folder


def find_pretrained(
    name: str, expected_sha256: str | None = None, *, reads_text: bool = False
) -> Pretrained:
    """Find an encoder by hub name or absolute folder, preferring a copy in $WARDROUND_ENCODERS."""
    copies = os.environ.get("WARDROUND_ENCODERS")
    if copies and (Path(copies) / Path(name).name).is_dir():
        folder = Path(copies) / Path(name).name
    else:
        folder = Path(name) if Path(name).is_absolute() else _from_hub(name, reads_text)
    if not folder.is_dir():
        raise InputError(f"The encoder folder {name} does not exist. {_offline_hint(name)}")
    for file in _FILES:
        if not (folder / file).is_file():
            raise InputError(
                f"The encoder {name} has no {file}. Save it with transformers' save_pretrained; "
                "pickled weights (.bin, .pt) are never read."
            )
    found = Pretrained(name, folder)
    if expected_sha256 not in (None, found.sha256):
        raise InputError(
            f"The encoder in {folder} is not the one that this model was made with: its hash is "
            f"{found.sha256}, not {expected_sha256}. {_offline_hint(name)}"
        )
    return found


def _offline_hint(name: str) -> str:
    return (
        f"To use a copy, put its files in DIR/{Path(name).name}, as `wardround fetch STUDY --out "
        "DIR` does, and set the environment variable WARDROUND_ENCODERS to DIR."
    )


def _from_hub(name: str, reads_text: bool) -> Path:
    def cached(file: str) -> Path | None:
        path = huggingface_hub.try_to_load_from_cache(name, file)
        return Path(path) if isinstance(path, str) else None

    try:
        # If the files are cached, make no network request at all.
        config, weights = map(cached, _FILES)
        if config and weights and (not reads_text or any(map(cached, _VOCABULARIES))):
            return weights.parent
        # Telemetry would tell the hub which software this machine runs.
        hub_settings.HF_HUB_DISABLE_TELEMETRY = True
        # People set a huge time limit to mean none, and the hub's HTTP client overflows on it.
        seconds = min(hub_settings.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)
        hub_settings.HF_HUB_ETAG_TIMEOUT = seconds
        # Test the connection first. The download has no timeout, and a firewall could hang it.
        huggingface_hub.model_info(name, timeout=seconds)
        huggingface_hub.snapshot_download(name, allow_patterns=list(_SMALL_FILES))
        # The weights come last, so that having them means having the rest.
        return Path(huggingface_hub.hf_hub_download(name, "model.safetensors")).parent
    except Exception as error:  # the hub's failures share no base class
        raise InputError(
            f"The encoder '{name}' is not a folder, and its {' and '.join(_FILES)} could not be "
            f"downloaded from the Hugging Face hub ({type(error).__name__}). Check the name. "
            f"{_offline_hint(name)}"
        ) from error
