"""Secret keys, and random bytes derived from them. They never depend on the study's seed."""

import secrets

from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from wardround.core.seeds import digest

SECRET_BYTES = 16


def new_secret() -> bytes:
    return secrets.token_bytes(SECRET_BYTES)


def derive(secret: bytes, *purpose: object, length: int = SECRET_BYTES) -> bytes:
    """Derive a key for one purpose. It reveals neither the secret nor any other purpose's key."""
    return HKDF(SHA256(), length, None, digest(*purpose).encode()).derive(secret)


def stream(key: bytes) -> CipherContext:
    """Return AES in counter mode, which turns zeros into random bytes. Never reuse the key."""
    return Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
