"""A kit is a folder with one party's certificate and key, its root CA and the address to use."""

import datetime
import hashlib
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from cryptography.x509.oid import ExtendedKeyUsageOID
from nvflare.lighter import utils as lighter
from pydantic import BaseModel, Field, ValidationError

from wardround.core.errors import InputError
from wardround.core.files import make_folder, read_versioned, write_bytes, write_json
from wardround.core.progress import Progress

KIT_FORMAT = 1
COORDINATOR = "coordinator"
RENEW_WITHIN = datetime.timedelta(days=30)

_RECORD, _TRUSTED, _IDENTITY = "kit.json", "rootCA.pem", "identity.pem"
_AUTHORITY_DAYS = 20 * 365
# A certificate starts this early, so that a machine whose clock is behind accepts it.
_CLOCK_SKEW = datetime.timedelta(days=1)


def identity_of(site: str | None) -> str:
    """The party's name in its certificate. It is hashed, as FLARE allows only some characters."""
    return COORDINATOR if site is None else f"site-{hashlib.sha256(site.encode()).hexdigest()[:32]}"


class KitRecord(BaseModel):
    """The content of kit.json."""

    format: int = KIT_FORMAT
    #: None in the coordinator's kit.
    site: str | None
    host: str = Field(min_length=1)
    port: int = Field(ge=1, le=65535)


@dataclass(frozen=True)
class Kit:
    folder: Path
    record: KitRecord
    certificate: x509.Certificate

    @property
    def name(self) -> str:
        return self.record.site or COORDINATOR

    @property
    def address(self) -> str:
        return f"{self.record.host}:{self.record.port}"

    @property
    def trusted_file(self) -> Path:
        return self.folder / _TRUSTED

    @property
    def identity_file(self) -> Path:
        """The certificate and its private key are one file, so that they are renewed together."""
        return self.folder / _IDENTITY

    @property
    def expires(self) -> datetime.datetime:
        return self.certificate.not_valid_after_utc

    @property
    def expires_soon(self) -> bool:
        return self.expires - _now() < RENEW_WITHIN

    @property
    def how_to_renew(self) -> str:
        return f"Renew it with `wardround provision` and --renew '{self.name}'."

    def require_valid(self) -> None:
        what = f"The certificate in {self.folder}"
        if self.expires < _now():
            raise InputError(f"{what} expired on {self.expires:%Y-%m-%d}. {self.how_to_renew}")
        if _now() < self.certificate.not_valid_before_utc:
            raise InputError(f"{what} is not valid yet. Check this machine's clock.")


def open_kit(folder: Path, progress: Progress, *, of_site: bool) -> Kit:
    """Read a kit, and check that it is valid now and is for the right kind of party."""
    kit = read_kit(folder)
    if of_site and kit.record.site is None:
        raise InputError(f"{folder} is the coordinator's kit. `join` needs a site's.")
    if not of_site and kit.record.site is not None:
        raise InputError(f"{folder} is the kit of a site. `serve` needs the coordinator's.")
    kit.require_valid()
    if kit.expires_soon:
        progress.warn(f"This kit expires on {kit.expires:%Y-%m-%d}. {kit.how_to_renew}")
    if kit.identity_file.stat().st_mode & 0o077:
        progress.warn(f"{kit.identity_file} holds a private key. Protect it with chmod 600.")
    return kit


def read_kit(folder: Path) -> Kit:
    if not (folder / _RECORD).is_file():
        raise InputError(
            f"{folder} is not a kit: it has no {_RECORD}. Give one of the folders that "
            "`wardround provision` made, such as KITS/coordinator."
        )
    content = read_versioned(folder / _RECORD, KIT_FORMAT)
    try:
        record = KitRecord.model_validate(content)
        certificate, _ = _read_identity(folder / _IDENTITY)
        certificate.verify_directly_issued_by(lighter.load_crt(folder / _TRUSTED))
    except OSError as error:
        raise InputError(f"{error.filename} cannot be read: {error.strerror}.") from error
    except (ValidationError, ValueError, InvalidSignature) as error:
        raise InputError(
            f"The kit {folder} is damaged, or mixes the files of two kits. Copy it again."
        ) from error
    if certificate.subject != lighter.x509_name(identity_of(record.site)):
        raise InputError(f"The certificate in {folder} is not that of the party in {_RECORD}.")
    return Kit(folder, record, certificate)


class Authority:
    """The key that signs a study's certificates. No kit holds it, and no running study needs it."""

    def __init__(self, file: Path) -> None:
        if not file.exists():
            key, public = lighter.generate_keys()
            name = lighter.Identity(f"wardround-{secrets.token_hex(8)}")
            root = lighter.generate_cert(
                name, name, key, public, ca=True, **_validity(_AUTHORITY_DAYS)
            )
            _write_identity(file, root, key)
        try:
            self._certificate, self._key = _read_identity(file)
        except ValueError as error:
            raise InputError(f"{file} is damaged. Put back a copy, or use a new folder.") from error

    def issue(self, folder: Path, record: KitRecord, days: int) -> Kit:
        """Write a kit with a new key."""
        key, public = lighter.generate_keys()
        # With its use stated, TLS itself refuses a site that poses as the coordinator.
        usage = ExtendedKeyUsageOID.CLIENT_AUTH if record.site else ExtendedKeyUsageOID.SERVER_AUTH
        (issuer,) = self._certificate.subject
        certificate = lighter.generate_cert(
            lighter.Identity(identity_of(record.site)),
            lighter.Identity(issuer.value),
            self._key,
            public,
            extra_extensions=[(x509.ExtendedKeyUsage([usage]), False)],
            **_validity(days),
        )
        make_folder(folder, private=True)
        write_bytes(folder / _TRUSTED, lighter.serialize_cert(self._certificate))
        _write_identity(folder / _IDENTITY, certificate, key)
        return write_record(folder, record)


def is_kit(folder: Path) -> bool:
    return (folder / _RECORD).exists()


def write_record(folder: Path, record: KitRecord) -> Kit:
    write_json(folder / _RECORD, record.model_dump())
    return read_kit(folder)


def _read_identity(file: Path) -> tuple[x509.Certificate, Any]:
    content = file.read_bytes()
    return x509.load_pem_x509_certificate(content), load_pem_private_key(content, None)


def _write_identity(file: Path, certificate: x509.Certificate, key: Any) -> None:
    content = lighter.serialize_cert(certificate) + lighter.serialize_pri_key(key)
    write_bytes(file, content, private=True)


def _validity(days: int) -> dict[str, datetime.datetime]:
    return {
        "not_valid_before": _now() - _CLOCK_SKEW,
        "not_valid_after": _now() + datetime.timedelta(days=days),
    }


def _now() -> datetime.datetime:
    return datetime.datetime.now(datetime.UTC)
