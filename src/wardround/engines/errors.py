"""How a site's line to the coordinator can end."""

from wardround.core.errors import InputError, WardroundError


class UnreachableError(WardroundError):
    """The coordinator does not answer now. It may later."""


class DeclinedError(InputError):
    """The site does not accept the coordinator's welcome. Only `keys` are told to it."""

    def __init__(self, message: str, keys: list[str]) -> None:
        super().__init__(message)
        self.keys = keys
