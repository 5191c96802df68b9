"""What the node was told: its address, who may call, where results go, and its certificates."""

import ipaddress
import re
import socket
import ssl
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from wardround.core.errors import InputError

TlsDirection = Literal["both", "receive", "send"]

# Up to 16 printable ASCII characters, without a backslash (PS3.5, 6.2).
_TITLE = re.compile(r"[ -\[\]-~]{1,16}")
_HOST_AND_PORT = re.compile(r"\[?((?:[\w:%-]{1,63}\.)*[\w:%-]{1,63}\.?)\]?:(\d{1,5})", re.ASCII)


class Caller(NamedTuple):
    title: str
    address: str


class Destination(NamedTuple):
    title: str
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.title}@{self.host}:{self.port}"


@dataclass(frozen=True)
class Settings:
    out: Path
    port: int
    address: str = "127.0.0.1"
    title: str = "WARDROUND"
    #: If there are none, any program on this machine may call.
    callers: frozenset[Caller] = frozenset()
    destination: Destination | None = None
    #: Modalities to answer in place of the task's usual ones.
    modalities: Sequence[str] = ()
    keep_days: float = 7
    quiet_seconds: float = 12
    receiving_tls: ssl.SSLContext | None = None
    sending_tls: ssl.SSLContext | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.port < 2**16:
            raise InputError(f"--port is {self.port}. Expected a port up to 65535, such as 11112.")
        if not (self.keep_days >= 0 and self.quiet_seconds >= 0):
            raise InputError("--keep-days and --quiet-seconds cannot be negative.")
        if not self.callers and not is_loopback(self.address):
            raise InputError(
                f"--host {self.address} opens the node to the network. Name each caller with "
                "--allow TITLE@HOST."
            )

    def allows(self, address: str, title: str | None = None) -> bool:
        """Without a title, whether any caller at this address is allowed."""
        if not self.callers:
            return is_loopback(address)
        return any(c.address == address and title in (None, c.title) for c in self.callers)


def is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback


def checked_title(title: str, option: str) -> str:
    if not _TITLE.fullmatch(title := title.strip()):
        raise InputError(
            f"{option}: '{title}' is no AE title. Expected 1 to 16 ASCII characters, without a "
            "backslash."
        )
    return title


def addresses_of(host: str, option: str) -> list[str]:
    """Return a host's addresses, those of IPv4 first."""
    try:
        found = socket.getaddrinfo(host.strip("[]"), None, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"{option}: the host '{host}' is not known. Give one name or address, without a port."
        ) from error
    return [str(entry[4][0]) for entry in sorted(found, key=lambda entry: entry[0])]


def callers_in(allowed: Sequence[str]) -> frozenset[Caller]:
    callers = set()
    for text in allowed:
        title, at, host = text.strip().rpartition("@")
        if not at:
            raise InputError(f"--allow is '{text}'. Expected TITLE@HOST, such as PACS@192.0.2.7.")
        title = checked_title(title, "--allow")
        callers |= {Caller(title, address) for address in addresses_of(host, "--allow")}
    return frozenset(callers)


def destination_in(text: str) -> Destination:
    """The host's name is looked up only for sending, so the node starts while DNS is down."""
    title, at, place = text.strip().rpartition("@")
    match = _HOST_AND_PORT.fullmatch(place)
    if not (at and match and 0 < int(match[2]) < 2**16):
        raise InputError(
            f"--send-to is '{text}'. Expected TITLE@HOST:PORT, such as PACS@192.0.2.7:104."
        )
    return Destination(checked_title(title, "--send-to"), match[1], int(match[2]))


def tls_context(certificate: Path, key: Path, trusted: Path, *, receives: bool) -> ssl.SSLContext:
    """Require the peer to show a certificate that is in `trusted`, or is signed by one there."""
    # Unlike create_default_context, this trusts none of the operating system's authorities.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER if receives else ssl.PROTOCOL_TLS_CLIENT)
    context.verify_mode = ssl.CERT_REQUIRED
    try:
        context.load_verify_locations(trusted)
    except OSError as error:
        raise InputError(f"{trusted} cannot be read as PEM certificates: {error}.") from error
    try:
        # With a password given, an encrypted key fails, where it would wait for a terminal.
        context.load_cert_chain(certificate, key, password="")
    except OSError as error:
        raise InputError(
            f"{certificate} and {key} must be a certificate and its unencrypted key, in PEM: "
            f"{error}."
        ) from error
    return context
