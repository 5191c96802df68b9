"""Hashes and seeds derived from names, so that no result depends on earlier random draws."""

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
    """Seed torch for the block and yield a NumPy generator, then restore torch's state."""
    seed = int(digest(*parts)[:15], 16)
    # device_count() includes a GPU whose driver is too old to use.
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    with torch.random.fork_rng(devices=range(gpus)):
        # torch.manual_seed is slow: it records a stack trace for each kind of absent device.
        torch.default_generator.manual_seed(seed)
        if gpus:
            torch.cuda.manual_seed_all(seed)
        yield np.random.default_rng(seed)
