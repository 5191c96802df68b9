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
    #: The name and description of each input and output, in the order that `run` uses.
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]
    #: Sample inputs to check the file on. The first is traced, so its free axes must not be 1.
    examples: Sequence[tuple[Tensor, ...]]
    #: For each input, a name for each leading axis of variable size, or None for a fixed axis.
    free_axes: Sequence[Sequence[str | None]]


@dataclass(frozen=True)
class Portable:
    #: The graphs by file name, without the suffix. The main one is "model".
    graphs: Mapping[str, Graph]
    #: What to do before and after the graphs, in Markdown.
    steps: Sequence[str]
    #: The names and numbers that those steps need.
    constants: Mapping[str, Any] = field(default_factory=dict)
    #: Further files to write, by name, such as an example script or a vocabulary.
    files: Mapping[str, bytes] = field(default_factory=dict)


def example_beside(module_file: str) -> dict[str, bytes]:
    """Return the task's `standalone.py`, which runs without wardround, as `example.py`."""
    return {"example.py": Path(module_file).with_name("standalone.py").read_bytes()}
