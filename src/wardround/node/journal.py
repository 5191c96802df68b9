"""The node's messages. None may hold a patient's name or id."""

from contextlib import suppress

from wardround.core.progress import Progress


class Journal:
    """Passes messages on. A log on a full disk, or a closed pipe, must not stop the node."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress
        self._troubles: dict[str, str] = {}

    def say(self, text: str) -> None:
        with suppress(OSError):
            self._progress.say(text)

    def warn(self, text: str) -> None:
        with suppress(OSError):
            self._progress.warn(text)

    def trouble(self, subject: str, text: str) -> None:
        """Warn of a lasting trouble once, and not at every new try."""
        if self._troubles.get(subject) != text:
            self._troubles[subject] = text
            self.warn(text)

    def trouble_ended(self, subject: str, text: str = "") -> None:
        if self._troubles.pop(subject, None) and text:
            self.say(text)
