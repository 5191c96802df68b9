"""A site's training slices, preprocessed once and kept on disk so that memory stays flat."""

import io
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from wardround.core.cache import Cache, Cached
from wardround.core.progress import Progress
from wardround.tasks.synthesize.data import PairedCase

#: Three channels: the network's input, the CT and the mask.
Slice = NDArray[np.int16]


class SliceStore:
    """Numbers the training examples. A slice of weight n appears as n consecutive examples."""

    def __init__(
        self,
        cases: Sequence[PairedCase],
        slices_of: Callable[[PairedCase], Iterable[tuple[Slice, int]]],
        method: str,
        cache: Cache,
        progress: Progress,
    ) -> None:
        def store_slices(case: PairedCase) -> bytes:
            """Cache the case's slices, and return their cumulative weights as its entry."""
            entries, weights = {}, []
            for number, (channels, weight) in enumerate(slices_of(case)):
                entries[f"{method}{case.key}/{number}"] = _packed(channels)
                weights.append(weight)
            cache.store(entries)
            return _packed(np.cumsum(weights))

        totals = Cached[PairedCase](
            cache, lambda case: method + case.key, partial(map, store_slices)
        )
        totals.fill(cases, progress, "Preparing volumes")
        self._cache, self._keys = cache, [totals.key_of(case) for case in cases]
        self._slice_ends = [_unpacked(total) for total in totals.read(cases)]
        self._case_ends = np.cumsum([0, *(ends[-1] for ends in self._slice_ends)])

    def __len__(self) -> int:
        return int(self._case_ends[-1])

    def examples_of(self, case: int) -> range:
        return range(self._case_ends[case], self._case_ends[case + 1])

    def read(self, example: int, neighbours: int = 0) -> Slice:
        """Return (channel, slice, row, column), repeating the edge slice at a scan's ends."""
        case = int(np.searchsorted(self._case_ends, example, side="right")) - 1
        ends = self._slice_ends[case]
        middle = np.searchsorted(ends, example - self._case_ends[case], side="right")
        numbers = np.clip(middle + np.arange(-neighbours, neighbours + 1), 0, len(ends) - 1)
        first, *others = (self._cache[f"{self._keys[case]}/{n}"] for n in numbers)
        # Neighbours share a shape, so their slow NPY headers need no parsing.
        plane = _unpacked(first)
        rest = (np.frombuffer(other[-plane.nbytes :], plane.dtype) for other in others)
        return np.stack([plane, *(values.reshape(plane.shape) for values in rest)], 1)


def _packed(array: NDArray[np.integer]) -> bytes:
    content = io.BytesIO()
    np.save(content, np.ascontiguousarray(array))
    return content.getvalue()


def _unpacked(content: bytes) -> Slice:
    channels: Slice = np.load(io.BytesIO(content))
    return channels
