"""Stable numbers from names, so that nothing depends on the order of earlier random draws."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


@contextmanager
def seeded(*parts: object) -> Iterator[np.random.Generator]:
    """Seed torch for the block, give NumPy's twin, and leave the caller's own state as it was."""
    seed = int(digest(*parts)[:15], 16)
    # A card whose driver is too old is counted, but cannot be used.
    cards = torch.cuda.device_count() if torch.cuda.is_available() else 0
    with torch.random.fork_rng(devices=range(cards)):
        # Not torch.manual_seed, which records a stack trace for each kind of absent device.
        torch.default_generator.manual_seed(seed)
        if cards:
            torch.cuda.manual_seed_all(seed)
        yield np.random.default_rng(seed)
