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
    with torch.random.fork_rng(devices=range(torch.cuda.device_count())):
        torch.manual_seed(seed)
        yield np.random.default_rng(seed)
