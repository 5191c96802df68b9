"""The protocol's cryptography: agreed keys, sealed and shared secrets, and masks."""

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
    """X25519. It follows from the secret, so that sharing the secret shares the key."""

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
    """A share for each holder. Fewer than `needed` of them say nothing of the secret."""
    if needed < holders:
        return [share for _, share in Shamir.split(needed, holders, secret)]
    # Where all are needed, random strings do the same, in time that does not grow as a cube.
    shares = [new_secret() for _ in range(holders - 1)]
    return [*shares, _xor([secret, *shares])]


def combine(shares: Mapping[int, bytes], holders: int, needed: int) -> bytes:
    """The secret, from shares under their places in the list that `split` gave."""
    if needed < holders:
        return Shamir.combine([(place + 1, share) for place, share in shares.items()][:needed])
    return _xor(shares.values())


def _xor(strings: Iterable[bytes]) -> bytes:
    return reduce(xor, map(int.from_bytes, strings)).to_bytes(SECRET_BYTES)


def add_mask(vectors: Iterable[Tensor], key: bytes, *, subtract: bool = False) -> None:
    """In place. The vectors hold integers, and the sums wrap around."""
    source, room = stream(key), np.empty(len(_ZEROS) + 16, np.uint8)
    operation = np.subtract if subtract else np.add
    for vector in vectors:
        values = vector.numpy()
        step = len(_ZEROS) // values.itemsize
        for start in range(0, len(values), step):
            piece = values[start : start + step]
            source.update_into(_ZEROS[: piece.nbytes], room.data)
            operation(piece, room[: piece.nbytes].view(piece.dtype), out=piece)
