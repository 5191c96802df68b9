"""Write one graph as ONNX, and check the file against PyTorch. It needs the `export` extra."""

import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from onnxscript import INT64, opset20
from torch import Tensor, nn

from wardround.core.errors import WardroundError
from wardround.core.portable import Graph
from wardround.core.task import Json

_OPSET = 20
_TOLERANCE = 1e-3


class _Traced(nn.Module):
    def __init__(self, graph: Graph) -> None:
        super().__init__()
        self.weights, self._run = graph.weights, graph.run

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        outputs = self._run(*inputs)
        return outputs if isinstance(outputs, tuple) else (outputs,)


@torch.no_grad()
def write_checked(graph: Graph, path: Path) -> Json:
    """Export and check a graph. Return its inputs, outputs and difference from PyTorch."""
    module = _Traced(graph).eval()
    axes = tuple({n: name for n, name in enumerate(names) if name} for names in graph.free_axes)
    try:
        with _quiet():
            program = torch.onnx.export(
                module,
                graph.examples[0],
                input_names=list(graph.inputs),
                output_names=list(graph.outputs),
                dynamic_shapes=(axes,),
                opset_version=_OPSET,
                custom_translation_table={round: _rounded},
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).partition("\n")[0]
        raise WardroundError(f"PyTorch cannot export {path.name}: {cause}") from error
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # removes stack traces, which hold local paths
    program.save(path)

    onnxruntime.disable_telemetry_events()
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(path, settings, ["CPUExecutionProvider"])
    differences = [
        _difference(found, expected.numpy())
        for example in graph.examples
        for found, expected in zip(
            session.run(None, {n: t.numpy() for n, t in zip(graph.inputs, example, strict=True)}),
            module(*example),
            strict=True,
        )
    ]
    if not (worst := float(np.max(differences))) <= _TOLERANCE:
        raise WardroundError(
            f"{path.name} differs from PyTorch by {worst:.1e} of an output's size, where "
            f"{_TOLERANCE:.0e} is allowed. Nothing was exported."
        )
    return {
        "opset": _OPSET,
        "difference": worst,
        "inputs": _ports(session.get_inputs(), graph.inputs),
        "outputs": _ports(session.get_outputs(), graph.outputs),
    }


def _rounded(size: Any, digits: None = None) -> Any:
    """Translate Python's `round`, which the exporter lacks. ONNX also rounds halves to even."""
    return opset20.Cast(opset20.Round(size), to=INT64.dtype)


def _difference(found: Any, expected: Any) -> float:
    if found.shape != expected.shape or (np.isnan(found) != np.isnan(expected)).any():
        return np.inf
    found, expected = (np.nan_to_num(array.astype(float)) for array in (found, expected))
    return float(np.abs(found - expected).max() / max(np.abs(expected).max(), 1e-3))


def _ports(ports: Sequence[Any], meanings: Mapping[str, str]) -> list[Json]:
    return [
        {
            "name": port.name,
            "type": port.type.replace("(float)", "(float32)").removeprefix("tensor(").rstrip(")"),
            # A size that follows from others has a long formula for a name.
            "shape": [n if str(n).isalnum() else "n" for n in port.shape],
            "meaning": meanings[port.name],
        }
        for port in ports
    ]


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence the exporter's irrelevant warnings, such as that torchvision is not installed."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
