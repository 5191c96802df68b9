"""What an engine offers at a site. `Engine` is its counterpart at the coordinator."""

from contextlib import AbstractContextManager
from typing import Protocol

from wardround.core.task import Json


class Connection(Protocol):
    """Carries bytes from the coordinator and back. It raises UnreachableError when it gives up."""

    #: The progress of the current request, from 0 to 1.
    work_done: float
    #: How long to keep trying to reach the coordinator.
    retry_seconds: float

    @property
    def connected(self) -> bool:
        """Whether the coordinator is within reach. Another thread asks, so it must not block."""

    def welcome(self) -> Json:
        """Wait for the coordinator, and return the study's terms that it sends to a new site."""

    def next_request(self) -> bytes:
        """Wait for a request."""

    def working(self) -> AbstractContextManager[None]:
        """Let the coordinator know of `work_done` during the block."""

    def deliver(self, reply: bytes) -> bool:
        """Send the reply. Return False if the coordinator no longer wants it."""
