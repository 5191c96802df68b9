"""The wire format of requests and replies: JSON and named tensors in one safetensors blob."""

import json
from collections.abc import Container
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Protocol

import safetensors.torch

from wardround.core.files import replacing
from wardround.core.parts import Tensors
from wardround.core.task import Json

#: By part, each site's weight in a sum.
Weights = dict[str, dict[str, float]]
#: The key in `Weights` for the model as a whole, under which every site in the sum has a weight.
WHOLE = ""


def among(weights: Weights, sites: Container[str]) -> Weights:
    return {part: {s: w for s, w in row.items() if s in sites} for part, row in weights.items()}


@dataclass(frozen=True)
class Message:
    body: Json
    tensors: Tensors = field(default_factory=dict)

    def encode(self) -> bytes:
        return self._content

    @cached_property
    def _content(self) -> bytes:
        """Cached, because a site both saves and sends its update."""
        return safetensors.torch.save(self.tensors, {"body": json.dumps(self.body)})

    def save(self, path: Path) -> None:
        with replacing(path) as partial:
            try:
                safetensors.torch.save_file(self.tensors, partial, {"body": json.dumps(self.body)})
            except safetensors.SafetensorError as error:  # how it reports a full disk
                raise OSError(f"{path} cannot be written: {error}") from error

    @classmethod
    def decode(cls, content: bytes) -> Message:
        """Raises ValueError for anything that is not a message."""
        try:
            return cls(header_of(content)[0], safetensors.torch.load(content))
        except safetensors.SafetensorError as error:
            raise ValueError("not a message") from error


#: What a site answers in place of numbers that hold NaN or infinity.
DIVERGED = Message({"diverged": True})


def header_of(content: bytes) -> tuple[Json, int]:
    """Return a message's body and its number of tensors, without reading the tensors."""
    try:
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        return dict(json.loads(header["__metadata__"]["body"])), len(header) - 1
    except (KeyError, TypeError) as error:
        raise ValueError("not a message") from error


class Engine(Protocol):
    """Carries bytes to the sites and back, and does nothing else."""

    def send(self, site: str, request: bytes) -> None:
        """Send a request. It replaces the site's earlier one, whose reply is then dropped."""

    def receive(self) -> tuple[str, bytes] | None:
        """Return a site and its reply, once per request, or None after a short wait without any."""

    def work_done(self, site: str) -> float | None:
        """How far the site is with its request, from 0 to 1. None if it is not connected."""
