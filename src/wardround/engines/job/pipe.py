"""The local connection between a FLARE component and its party's process."""

import json
import select
import socket
import struct
from contextlib import suppress
from typing import Any

_SIZES = struct.Struct("<QQ")


class Pipe:
    """Carries a call and then its answer, each as JSON and bytes. Raises OSError once it is cut."""

    def __init__(self, end: socket.socket) -> None:
        self._socket = end

    def send(self, fields: dict[str, Any], content: bytes) -> None:
        text = json.dumps(fields).encode()
        self._socket.sendall(_SIZES.pack(len(text), len(content)) + text)
        if content:
            self._socket.sendall(content)

    def receive(self) -> tuple[dict[str, Any], bytes]:
        text_size, content_size = _SIZES.unpack(self._read(_SIZES.size))
        return json.loads(self._read(text_size)), self._read(content_size)

    def wait(self, seconds: float) -> bool:
        """Wait until `receive` has something to return or raise. Return False if time runs out."""
        return bool(select.select([self._socket], [], [], seconds)[0])

    def cut(self) -> None:
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._socket.close()

    def _read(self, size: int) -> bytes:
        content = b""
        while len(content) < size:
            if not (piece := self._socket.recv(size - len(content), socket.MSG_WAITALL)):
                raise ConnectionError("the pipe is cut")
            content += piece
        return content
