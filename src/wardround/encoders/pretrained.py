"""Find pretrained weights by hub name or folder, and know them by their hash."""

import functools
import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub

from wardround.core.errors import InputError
from wardround.core.files import read_json

_FILES = ("config.json", "model.safetensors")


@dataclass(frozen=True)
class Pretrained:
    """A checkpoint on this machine, with the hash by which a model recognises its encoder."""

    name: str
    folder: Path
    sha256: str

    @property
    def config(self) -> dict[str, Any]:
        return dict(read_json(self.folder / "config.json"))


def find_pretrained(
    name: str, expected_sha256: str | None = None, extras: Sequence[str] = ()
) -> Pretrained:
    """`name` is a hub name or an absolute folder. A copy in $WARDROUND_ENCODERS comes first.

    `extras` are other files to download, of those that the model has.
    """
    shelf = os.environ.get("WARDROUND_ENCODERS")
    if shelf and (Path(shelf) / Path(name).name).is_dir():
        folder = Path(shelf) / Path(name).name
    else:
        folder = Path(name) if Path(name).is_absolute() else _from_hub(name, extras)
    if not folder.is_dir():
        raise InputError(f"The encoder folder {name} does not exist. {_carry_in(name)}")
    for file in _FILES:
        if not (folder / file).is_file():
            raise InputError(
                f"The encoder {name} has no {file}. Save it with transformers' save_pretrained; "
                "pickled weights (.bin, .pt) are never read."
            )
    weights = folder / "model.safetensors"
    sha256 = _sha256(weights, weights.stat().st_ctime_ns)
    if expected_sha256 not in (None, sha256):
        raise InputError(
            f"The encoder in {folder} is not the one that this model was made with: its SHA-256 "
            f"is {sha256}, not {expected_sha256}. {_carry_in(name)}"
        )
    return Pretrained(name, folder, sha256)


@functools.cache
def _sha256(path: Path, changed_at: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _carry_in(name: str) -> str:
    return (
        f"To use a copy, put its files in DIR/{Path(name).name}, and set the environment variable "
        "WARDROUND_ENCODERS to DIR."
    )


def _from_hub(name: str, extras: Sequence[str]) -> Path:
    try:
        # With the files at hand, no request leaves the machine.
        cached = {f: huggingface_hub.try_to_load_from_cache(name, f) for f in (*_FILES, *extras)}
        at_hand = {file: path for file, path in cached.items() if isinstance(path, str)}
        if at_hand.keys() >= set(_FILES) and (not extras or len(at_hand) > len(_FILES)):
            return Path(at_hand["config.json"]).parent
        # Otherwise a request tells the hub about this machine's software.
        huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True
        huggingface_hub.snapshot_download(name, allow_patterns=["config.json", *extras])
        # The weights come last, so that having them means having the rest.
        return Path(huggingface_hub.hf_hub_download(name, "model.safetensors")).parent
    except Exception as error:  # the hub's failures share no base class
        raise InputError(
            f"The encoder '{name}' is not a folder, and its {' and '.join(_FILES)} could not be "
            f"downloaded from the Hugging Face hub ({type(error).__name__}). Check the name. "
            f"{_carry_in(name)}"
        ) from error
