import os

# This must be set before PyTorch loads. By default, its idle threads spin for so long that
# training slows tenfold when another program needs a core. Even 20,000 spins do that on some CPUs.
os.environ.setdefault("GOMP_SPINCOUNT", "1000")
# The `dose` extra pulls in a tracing library, which pydantic would load into every command.
os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "logfire-plugin")
