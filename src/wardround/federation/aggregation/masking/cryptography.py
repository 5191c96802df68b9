"""The protocol's cryptography: key agreement, encryption, secret sharing and masks."""

import secrets
from collections.abc import Iterable, Mapping
from functools import reduce
from operator import xor

import numpy as np
from Crypto.Protocol.SecretSharing import Shamir
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from torch import Tensor

from wardround.core.privacy.keys import SECRET_BYTES, derive, new_secret, stream

_NONCE_BYTES = 12
# A mask is made and added in pieces that stay in the processor's cache.
_ZEROS = memoryview(bytes(2**17))


class KeyPair:
    """An X25519 key pair derived from a secret, so that the secret's shares can restore it."""

    def __init__(self, secret: bytes) -> None:
        self._private = X25519PrivateKey.from_private_bytes(derive(secret, "key pair", length=32))
        self.public = self._private.public_key().public_bytes_raw().hex()

    def agree(self, public: str, purpose: str) -> bytes:
        other = X25519PublicKey.from_public_bytes(bytes.fromhex(public))
        return derive(self._private.exchange(other), purpose)


def seal(key: bytes, content: bytes, address: str) -> str:
    nonce = secrets.token_bytes(_NONCE_BYTES)
    return (nonce + AESGCM(key).encrypt(nonce, content, address.encode())).hex()


def unseal(key: bytes, sealed: str, address: str) -> bytes:
    content = bytes.fromhex(sealed)
    return AESGCM(key).decrypt(content[:_NONCE_BYTES], content[_NONCE_BYTES:], address.encode())


def split(secret: bytes, holders: int, needed: int) -> list[bytes]:
    """Split a secret into one share per holder. Fewer than `needed` shares reveal nothing."""
    if needed < holders:
        return [share for _, share in Shamir.split(needed, holders, secret)]
    # If all shares are needed, XOR with random strings is as safe, and avoids Shamir's cubic time.
    shares = [new_secret() for _ in range(holders - 1)]
    return [*shares, _xor([secret, *shares])]


def combine(shares: Mapping[int, bytes], holders: int, needed: int) -> bytes:
    """Restore a secret. `shares` is keyed by each share's index in the list from `split`."""
    if needed < holders:
        return Shamir.combine([(place + 1, share) for place, share in shares.items()][:needed])
    return _xor(shares.values())


def _xor(strings: Iterable[bytes]) -> bytes:
    return reduce(xor, map(int.from_bytes, strings)).to_bytes(SECRET_BYTES)


def add_mask(vectors: Iterable[Tensor], key: bytes, *, subtract: bool = False) -> None:
    """Add the key's pseudorandom mask to integer vectors, in place. Overflow wraps around."""
    source, buffer = stream(key), np.empty(len(_ZEROS) + 16, np.uint8)
    operation = np.subtract if subtract else np.add
    for vector in vectors:
        values = vector.numpy()
        step = len(_ZEROS) // values.itemsize
        for start in range(0, len(values), step):
            piece = values[start : start + step]
            source.update_into(_ZEROS[: piece.nbytes], buffer.data)
            operation(piece, buffer[: piece.nbytes].view(piece.dtype), out=piece)
