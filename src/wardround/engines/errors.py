"""The errors that end a site's connection to the coordinator."""

from wardround.core.errors import InputError, WardroundError


class UnreachableError(WardroundError):
    """The coordinator does not answer at the moment, so trying again may help."""


class DeclinedError(InputError):
    """The site rejects the coordinator's terms. The coordinator is told only the `keys`."""

    why = "declined"

    def __init__(self, message: str, keys: list[str]) -> None:
        super().__init__(message)
        self.keys = keys


class NoConsentError(DeclinedError):
    """The `keys` are the parts and outputs that masking cannot hide."""

    why = "no consent"
