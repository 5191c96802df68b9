"""Write state to disk in the background and in order, so that training does not wait for it."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

# Each waiting write holds its tensors in memory.
_MAX_WAITING = 4


class Saver:
    """Runs writes on one thread and stops at the first failure, so the disk stays consistent.

    Call `wait` before telling another process that something is saved.
    """

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._waiting: deque[Future[None]] = deque()

    def later(self, write: Callable[[], None]) -> Future[None]:
        if len(self._waiting) == _MAX_WAITING:
            self._waiting[0].result()
            self._waiting.popleft()
        earlier = self._waiting[-1] if self._waiting else None
        self._waiting.append(self._thread.submit(_after, earlier, write))
        return self._waiting[-1]

    def wait(self) -> None:
        if self._waiting:
            self._waiting[-1].result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._thread.shutdown()
        self.wait()


def _after(earlier: Future[None] | None, write: Callable[[], None]) -> None:
    if earlier is not None:
        earlier.result()
    write()
