"""Train one imaging model across hospitals, while each patient's data stays where it is."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from wardround.core.errors import InputError, WardroundError

if TYPE_CHECKING:
    from wardround.workflows.checking import check
    from wardround.workflows.comparing import compare
    from wardround.workflows.demonstrating import demo
    from wardround.workflows.evaluation import evaluate
    from wardround.workflows.exporting import export
    from wardround.workflows.fetching import fetch
    from wardround.workflows.joining import join
    from wardround.workflows.prediction import predict
    from wardround.workflows.provisioning import provision
    from wardround.workflows.reporting import write_report
    from wardround.workflows.serving import serve
    from wardround.workflows.starting import init
    from wardround.workflows.training import train

__all__ = [
    "InputError",
    "WardroundError",
    "check",
    "compare",
    "demo",
    "evaluate",
    "export",
    "fetch",
    "init",
    "join",
    "predict",
    "provision",
    "serve",
    "train",
    "write_report",
]

_MODULES = {
    "demo": "demonstrating",
    "init": "starting",
    "check": "checking",
    "train": "training",
    "compare": "comparing",
    "write_report": "reporting",
    "predict": "prediction",
    "evaluate": "evaluation",
    "export": "exporting",
    "provision": "provisioning",
    "fetch": "fetching",
    "serve": "serving",
    "join": "joining",
}


def __getattr__(name: str) -> Any:
    """Import a verb on first use: PyTorch takes seconds, and `--help` does not need it."""
    if name not in _MODULES:
        raise AttributeError(f"module 'wardround' has no attribute '{name}'")
    return getattr(import_module(f"wardround.workflows.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
