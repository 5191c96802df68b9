"""Train one imaging model across hospitals, while each patient's data stays where it is."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from wardround.core.errors import InputError, WardroundError

if TYPE_CHECKING:
    from wardround.workflows.check import check
    from wardround.workflows.compare import compare
    from wardround.workflows.demo import demo
    from wardround.workflows.evaluate import evaluate
    from wardround.workflows.export import export
    from wardround.workflows.fetch import fetch
    from wardround.workflows.init import init
    from wardround.workflows.job import job
    from wardround.workflows.join import join
    from wardround.workflows.listen import listen
    from wardround.workflows.load import load
    from wardround.workflows.predict import predict
    from wardround.workflows.provision import provision
    from wardround.workflows.serve import serve
    from wardround.workflows.status import status
    from wardround.workflows.train import train
    from wardround.workflows.write_report import write_report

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
    "job",
    "join",
    "listen",
    "load",
    "predict",
    "provision",
    "serve",
    "status",
    "train",
    "write_report",
]


def __getattr__(name: str) -> Any:
    """Import a verb on first use: PyTorch takes seconds, and `--help` does not need it."""
    if name not in __all__:
        raise AttributeError(f"module 'wardround' has no attribute '{name}'")
    return getattr(import_module(f"wardround.workflows.{name}"), name)


def __dir__() -> list[str]:
    return __all__
