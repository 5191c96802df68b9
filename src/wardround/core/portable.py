"""What a task gives `export`: its networks, and all that is needed to use them elsewhere."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import Tensor, nn


@dataclass(frozen=True)
class Graph:
    """One ONNX file."""

    #: All the weights that `run` uses.
    weights: nn.Module
    run: Callable[..., Tensor | tuple[Tensor, ...]]
    #: In the order of `run`, the name of each and what it means.
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]
    #: Made-up inputs. The first is traced, so none of its free axes may be 1. All are checked.
    examples: Sequence[tuple[Tensor, ...]]
    #: For each input, the names of the leading axes that may have any size. None is fixed.
    free_axes: Sequence[Sequence[str | None]]


@dataclass(frozen=True)
class Portable:
    #: By the name of the file, without its suffix. The main one is "model".
    graphs: Mapping[str, Graph]
    #: What to do before and after the graphs, in Markdown.
    steps: Sequence[str]
    #: The names and numbers that those steps need.
    constants: Mapping[str, Any] = field(default_factory=dict)
    #: To copy, under these names: a script that takes the steps, or a vocabulary.
    files: Mapping[str, bytes] = field(default_factory=dict)


def example_beside(module_file: str) -> dict[str, bytes]:
    """A task's `standalone.py`, which needs no wardround."""
    return {"example.py": Path(module_file).with_name("standalone.py").read_bytes()}
