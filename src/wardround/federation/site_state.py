"""What a site carries from one round to the next, in one file that is replaced atomically."""

import json
from concurrent.futures import Future
from pathlib import Path

import numpy as np
import torch
from safetensors import safe_open

from wardround.federation.messages import Message
from wardround.federation.saver import Saver


class SiteState:
    """Read from disk each time, so that memory does not grow with the sites of one process."""

    def __init__(self, path: Path, saver: Saver) -> None:
        self._path = path
        self._saver = saver
        self._writing: Future[None] | None = None

    @property
    def exists(self) -> bool:
        return self._writing is not None or self._path.exists()

    def read(self) -> Message:
        if self._writing:
            self._writing.result()
        if not self._path.exists():
            return Message({})
        with safe_open(self._path, "pt") as file:
            names = set(file.keys()) - {"reply"}
            return Message(
                json.loads(file.metadata()["body"]), {name: file.get_tensor(name) for name in names}
            )

    def last_reply(self) -> bytes:
        """The reply that was written with the state that `read` gave."""
        with safe_open(self._path, "pt") as file:
            return bytes(file.get_tensor("reply").numpy())

    def write(self, state: Message, reply: bytes) -> None:
        def save() -> None:
            stored_reply = torch.from_numpy(np.frombuffer(reply, np.uint8).copy())
            Message(state.body, state.tensors | {"reply": stored_reply}).save(self._path)

        self._writing = self._saver.later(save)
