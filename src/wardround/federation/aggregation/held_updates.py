"""Hold a round's unmasked updates until the last site's report has fixed their weights."""

import tempfile
from pathlib import Path
from typing import Self

from safetensors.torch import load, save

from wardround.core.parts import Tensors

# Further ones go to disk, so that memory does not grow with the sites.
_BYTES_IN_MEMORY = 2**27


class HeldUpdates:
    def __init__(self, folder: Path) -> None:
        self._in_memory: dict[str, Tensors] = {}
        self._bytes = 0
        self._on_disk: dict[str, tuple[int, int]] = {}
        # Without a name, so that not even a killed process leaves an update behind.
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115

    def take(self, site: str, update: Tensors) -> None:
        """It empties `update`."""
        self._bytes += sum(tensor.nbytes for tensor in update.values())
        if self._bytes <= _BYTES_IN_MEMORY:
            self._in_memory[site] = dict(update)
        else:
            self._on_disk[site] = self._file.tell(), self._file.write(save(update))
        update.clear()

    def read(self, site: str) -> Tensors:
        """Only once all have been taken."""
        if site in self._in_memory:
            return self._in_memory[site]
        start, length = self._on_disk[site]
        self._file.seek(start)
        return load(self._file.read(length))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._file.close()
