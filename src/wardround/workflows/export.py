"""`export`: a model as ONNX, checked against PyTorch, with all that is needed to use it."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import torch

from wardround.core.errors import InputError, require_extra
from wardround.core.files import make_folder, write_json
from wardround.core.markdown import table
from wardround.core.portable import Portable
from wardround.core.progress import Progress
from wardround.core.runtime import choose_runtime
from wardround.core.seeds import seeded
from wardround.core.task import Json
from wardround.core.task_abilities import ExportingTask
from wardround.workflows import StrPath
from wardround.workflows.models.model_folder import load_model

_RECORD, _CARD = "export.json", "MODEL_CARD.md"


@dataclass(frozen=True)
class Export:
    folder: Path
    #: For each ONNX file, its largest difference from PyTorch, as a share of an output's size.
    differences: dict[str, float]


def export(model: StrPath, out: StrPath, *, progress: Progress | None = None) -> Export:
    """Write the `model` folder to `out` as ONNX, after checking it against PyTorch.

    Raises InputError without the `export` extra, for a damaged model, or if other files would be
    overwritten. Raises WardroundError, and writes no file, if onnxruntime's results differ.

        print(wardround.export("run/model", out="onnx").differences)
    """
    require_extra("export", "onnx", "onnxscript", "onnxruntime")
    from wardround.workflows.models.onnx_files import write_checked

    model, out, progress = Path(model), Path(out), progress or Progress()
    loaded = load_model(model, choose_runtime("cpu", "fp32"))
    if not isinstance(loaded.task, ExportingTask):
        raise loaded.task.lacks("be exported", "export")
    with torch.no_grad(), seeded("made-up inputs"):
        portable = loaded.task.export(loaded.learner, loaded.calibration)
    onnx_files = [f"{stem}.onnx" for stem in portable.graphs]
    written = [_RECORD, _CARD, "README.md", *portable.files, *onnx_files]
    taken = [name for name in written if (out / name).exists()]
    if taken and _RECORD not in taken:
        raise InputError(f"{out / taken[0]} is not an export's. Choose a new folder for --out.")
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=make_folder(out)) as name:
        partial, graphs = Path(name), {}
        for stem, graph in portable.graphs.items():
            progress.say(f"Exporting and checking {stem}.onnx")
            graphs[f"{stem}.onnx"] = write_checked(graph, partial / f"{stem}.onnx")
        record = {"task": loaded.task.name, **portable.constants, "graphs": graphs}
        write_json(partial / _RECORD, record)
        for file, content in portable.files.items():
            (partial / file).write_bytes(content)
        if (model / "README.md").is_file():
            (partial / _CARD).write_bytes((model / "README.md").read_bytes())
        (partial / "README.md").write_bytes(_manual(record, portable).encode())
        for path in sorted(partial.iterdir(), key=lambda path: path.name != _RECORD):
            path.replace(out / path.name)
    return Export(out, {file: graph["difference"] for file, graph in graphs.items()})


def _manual(record: Json, portable: Portable) -> str:
    example = " `example.py` follows the steps." * ("example.py" in portable.files)
    paragraphs = [
        f"# A `{record['task']}` model as ONNX",
        "**For research only. This is not a medical device, and must not guide a patient's care.** "
        f"{_CARD} says what it is for, and how well it does.",
        "## Steps",
        f"The names in these steps are those of inputs, outputs, and values in {_RECORD}.{example}",
        "\n".join(f"{number}. {step}" for number, step in enumerate(portable.steps, 1)),
    ]
    for file, graph in record["graphs"].items():
        rows = [
            [kind, port["name"], port["type"], " x ".join(map(str, port["shape"])), port["meaning"]]
            for kind in ("input", "output")
            for port in graph[f"{kind}s"]
        ]
        paragraphs += [
            f"## {file}",
            table(["", "Name", "Type", "Shape", "Meaning"], rows),
            f"ONNX opset {graph['opset']}. On made-up inputs, onnxruntime differed from PyTorch by "
            f"at most {graph['difference']:.0e} of an output's largest value.",
        ]
    return "\n\n".join(paragraphs) + "\n"
