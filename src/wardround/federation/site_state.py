"""What a site carries from one round to the next, in one file that is replaced atomically."""

import json
from pathlib import Path

import torch
from safetensors import safe_open

from wardround.core.files import write_bytes
from wardround.federation.messages import Message


class SiteState:
    """Read from disk each time, so that memory does not grow with the sites of one process."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def read(self) -> Message:
        if not self._path.exists():
            return Message({})
        with safe_open(self._path, "pt") as file:
            names = set(file.keys()) - {"reply"}
            return Message(
                json.loads(file.metadata()["body"]), {name: file.get_tensor(name) for name in names}
            )

    def last_reply(self) -> bytes:
        with safe_open(self._path, "pt") as file:
            return bytes(file.get_tensor("reply").numpy())

    def write(self, state: Message, reply: bytes) -> None:
        stored_reply = torch.frombuffer(bytearray(reply), dtype=torch.uint8)
        write_bytes(
            self._path, Message(state.body, state.tensors | {"reply": stored_reply}).encode()
        )
