"""One process at each hospital, on NVIDIA FLARE's certificates and communication layer.

FLARE is an extra, so the workflows import this package only when they are called.
"""

from wardround.core.errors import require_extra

require_extra("deploy", "nvflare")
