"""Secret keys, and the random bytes that follow from one. The study's seed has no part in them."""

import secrets

from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from wardround.core.seeds import digest

SECRET_BYTES = 16


def new_secret() -> bytes:
    return secrets.token_bytes(SECRET_BYTES)


def derive(secret: bytes, *purpose: object, length: int = SECRET_BYTES) -> bytes:
    """A key that says nothing of the secret, or of its keys for other purposes."""
    return HKDF(SHA256(), length, None, digest(*purpose).encode()).derive(secret)


def stream(key: bytes) -> CipherContext:
    """Given zeros, it returns random bytes: AES in counter mode. A key serves one stream only."""
    return Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
