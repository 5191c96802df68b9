"""What a site carries from one round to the next, in one file that is replaced atomically."""

import json
from collections.abc import Mapping
from concurrent.futures import Future
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from torch.optim import Optimizer

from wardround.core.parts import Tensors, group, snapshot
from wardround.federation.messages import Message
from wardround.federation.saver import Saver

STATE_FILE = "state.safetensors"


class SiteState:
    """The state is read from disk each time, so that many sites in one process fit in memory."""

    def __init__(self, path: Path, saver: Saver) -> None:
        self._path = path
        self._saver = saver
        self._writing: Future[None] | None = None

    @property
    def exists(self) -> bool:
        return self._writing is not None or self._path.exists()

    def read(self, groups: tuple[str, ...] = ()) -> Message:
        """Read the body, and the tensors whose names start with one of `groups`."""
        if self._writing:
            self._writing.result()
        if not self._path.exists():
            return Message({})
        with safe_open(self._path, "pt") as file:
            names = [name for name in file.offset_keys() if name.startswith(groups)]
            tensors = {name: file.get_tensor(name) for name in names}
            return Message(json.loads(file.metadata()["body"]), tensors)

    def last_reply(self) -> Message:
        return Message.decode(self.read(("reply",)).tensors["reply"].numpy().tobytes())

    def write(self, state: Message, reply: bytes) -> None:
        def save() -> None:
            stored_reply = torch.from_numpy(np.frombuffer(reply, np.uint8).copy())
            Message(state.body, state.tensors | {"reply": stored_reply}).save(self._path)

        self._writing = self._saver.later(save)


def fingerprint_in(state_file: Path) -> str | None:
    """Return the fingerprint of the data that the site trained on, or None if it is unreadable."""
    with suppress(OSError, SafetensorError), safe_open(state_file, "pt") as file:
        return str(json.loads(file.metadata()["body"])["data"])
    return None


def optimisers_state(optimisers: Mapping[str, Optimizer]) -> Tensors:
    return snapshot(
        {
            f"{name}/{index}/{key}": value
            for name, optimiser in optimisers.items()
            for index, state in optimiser.state_dict()["state"].items()
            for key, value in state.items()
        }
    )


def restore_optimisers(optimisers: Mapping[str, Optimizer], saved: Tensors) -> None:
    for name, optimiser in optimisers.items():
        parameters = [p for entry in optimiser.param_groups for p in entry["params"]]
        state: dict[int, dict[str, Any]] = {}
        for path, value in group(name, saved).items():
            index, key = path.split("/")
            parameter = parameters[int(index)]
            # Fused optimisers walk memory in order, so a moment needs its parameter's layout.
            same_shape = value.shape == parameter.shape
            restored = torch.empty_like(parameter).copy_(value) if same_shape else value.clone()
            state.setdefault(int(index), {})[key] = restored
        optimiser.load_state_dict({**optimiser.state_dict(), "state": state})
