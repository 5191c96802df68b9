"""One process at each hospital, on NVIDIA FLARE's certificates and communication layer.

FLARE is an extra, so the workflows import this package only when they are called.
"""

from importlib.util import find_spec

from wardround.core.errors import InputError

if find_spec("nvflare") is None:
    raise InputError(
        "Running a study across machines needs NVIDIA FLARE, which is wardround's `deploy` extra: "
        "pip install 'wardround[deploy]'"
    )
