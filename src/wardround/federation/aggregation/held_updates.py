"""Hold a round's unmasked updates until all sites have reported, and their weights are known."""

import tempfile
from collections.abc import Iterator, MutableMapping
from pathlib import Path
from typing import IO

from safetensors.torch import load, save

from wardround.core.parts import Tensors

# Updates beyond this total go to disk, so that memory does not grow with the number of sites.
_BYTES_IN_MEMORY = 2**27


class HeldUpdates(MutableMapping[str, Tensors]):
    def __init__(self, folder: Path) -> None:
        self._folder, self._bytes = folder, 0
        self._held: dict[str, Tensors | IO[bytes]] = {}

    def __setitem__(self, site: str, update: Tensors) -> None:
        """Store the update, and clear the caller's dict so that its tensors can be freed."""
        self._bytes += sum(tensor.nbytes for tensor in update.values())
        if self._bytes <= _BYTES_IN_MEMORY:
            self._held[site] = dict(update)
        else:
            # The file has no name, so that not even a killed process leaves an update behind.
            self._held[site] = file = tempfile.TemporaryFile(dir=self._folder)  # noqa: SIM115
            file.write(save(update))
        update.clear()

    def __getitem__(self, site: str) -> Tensors:
        if isinstance(held := self._held[site], dict):
            return held
        held.seek(0)
        return load(held.read())

    def __delitem__(self, site: str) -> None:
        if not isinstance(held := self._held.pop(site), dict):
            held.close()

    def __iter__(self) -> Iterator[str]:
        return iter(self._held)

    def __len__(self) -> int:
        return len(self._held)

    def clear(self) -> None:
        for site in list(self):
            del self[site]
