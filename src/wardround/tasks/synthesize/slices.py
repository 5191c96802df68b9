"""A site's training slices, preprocessed once and kept on disk so that memory stays flat."""

import io
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from wardround.core.cache import Cache

#: Three channels: the network's input, the CT and the mask.
Slice = NDArray[np.int16]


class SliceStore:
    """A slice has a weight: how many of the store's numbered examples it stands for."""

    def __init__(self, cache: Cache, method: str) -> None:
        self._cache = cache
        self._method = method
        self._keys: list[str] = []
        self._slice_ends: list[NDArray[np.int64]] = []
        self._case_ends: list[int] = [0]

    def holds(self, case: str) -> bool:
        return self._method + case in self._cache

    def write(self, case: str, weighted: Iterable[tuple[Slice, int]]) -> None:
        key, entries, weights = self._method + case, {}, []
        for number, (channels, weight) in enumerate(weighted):
            entries[f"{key}/{number}"] = _packed(channels)
            weights.append(weight)
        self._cache.store(entries | {key: _packed(np.cumsum(weights))})

    def include(self, case: str) -> None:
        self._keys.append(self._method + case)
        self._slice_ends.append(np.load(io.BytesIO(self._cache[self._keys[-1]])))
        self._case_ends.append(self._case_ends[-1] + int(self._slice_ends[-1][-1]))

    def __len__(self) -> int:
        return self._case_ends[-1]

    def read(self, example: int, neighbours: int = 0) -> Slice:
        """As channel, slice, row, column. At a scan's ends, its last slice is repeated."""
        case = int(np.searchsorted(self._case_ends, example, side="right")) - 1
        ends = self._slice_ends[case]
        middle = np.searchsorted(ends, example - self._case_ends[case], side="right")
        numbers = np.clip(middle + np.arange(-neighbours, neighbours + 1), 0, len(ends) - 1)
        return np.stack([_unpacked(self._cache[f"{self._keys[case]}/{n}"]) for n in numbers], 1)


def _packed(array: NDArray[np.integer]) -> bytes:
    content = io.BytesIO()
    np.save(content, array)
    return content.getvalue()


def _unpacked(content: bytes) -> Slice:
    channels: Slice = np.load(io.BytesIO(content))
    return channels
