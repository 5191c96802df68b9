"""`predict`: use a trained model on this machine's own files."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from wardround.core.errors import InputError, some_of
from wardround.core.familiarity import is_unfamiliar
from wardround.core.files import write_json
from wardround.core.progress import Progress
from wardround.core.results_folder import Footprint, claim_results
from wardround.core.runtime import DeviceChoice, PrecisionChoice
from wardround.core.study import Compute
from wardround.core.study.reading import parse_section
from wardround.core.task import Predictions
from wardround.core.task_abilities import PredictingTask, TaskWithFootprint
from wardround.imaging.images import list_files
from wardround.workflows import StrPath
from wardround.workflows.models.model_folder import load_model

_FLAGS = "familiarity.json"


def predict(
    model: StrPath,
    input: StrPath,
    out: StrPath,
    *,
    device: DeviceChoice = "auto",
    precision: PrecisionChoice = "auto",
    progress: Progress | None = None,
    **options: Any,
) -> Predictions:
    """Run the `model` folder on `input`, a file or a folder, and write the results to `out`.

    `device` and `precision` are as in a study's `[compute]`, and `options` are the task's. An
    unreadable file is listed in the result's `problems`, and the others are still done. Raises
    InputError, before writing, for wrong arguments or if files in `out` would be lost.

        found = wardround.predict("run/model", "new-scans", out="results")
    """
    source, out = Path(input), Path(out)
    if not source.exists():
        raise InputError(f"{source} does not exist.")
    if source.resolve() == out.resolve():
        raise InputError(f"--out is the input itself, {source}. Give the results their own folder.")
    compute = parse_section(Compute, {"device": device, "precision": precision})
    loaded = load_model(Path(model), compute.runtime())
    if not isinstance(task := loaded.task, PredictingTask):
        raise task.lacks("predict", "predict")
    keys = {key: value for key, value in options.items() if value is not None}
    chosen = parse_section(task.predict_options, keys)
    progress = progress or Progress()
    if isinstance(task, TaskWithFootprint):
        footprint = task.footprint(source)
    else:
        footprint = _all_files(source, out)
    footprint = replace(footprint, writes=[*footprint.writes, _FLAGS])
    with claim_results(out, "predict", loaded.record.sha256, footprint) as failed, torch.no_grad():
        done = task.predict(loaded.learner, loaded.calibration, source, out, chosen, progress)
        failed.update(done.failed)
        if empty := done.without_result:
            progress.warn(
                f"No result: nothing was found in {len(empty)} of {done.inputs} inputs: "
                f"{some_of(empty)}. That does not show that a structure is absent."
            )
        if done.distances:
            _flag_unfamiliar(done, out / _FLAGS, progress)
    return done


def _all_files(source: Path, out: Path) -> Footprint:
    if not source.is_dir():
        return Footprint({source.name: [source]})
    results = out.resolve()
    files = list_files(source).items()
    return Footprint({n: [path] for n, path in files if not path.resolve().is_relative_to(results)})


def _flag_unfamiliar(done: Predictions, file: Path, progress: Progress) -> None:
    rows = [
        {"input": name, "unfamiliar": None, "distance": None}
        if math.isnan(distance)
        else {"input": name, "unfamiliar": is_unfamiliar(distance), "distance": round(distance, 2)}
        for name, distance in done.distances.items()
    ]
    write_json(file, rows, private=True)
    if any(row["distance"] is None for row in rows):
        progress.warn(
            "This model cannot tell an input that is unlike its training data: validation "
            "patients were too few, or privacy.epsilon withheld them."
        )
    if flagged := done.unfamiliar:
        progress.warn(
            f"Unlike the training data, so do not rely on their results ({len(flagged)} of "
            f"{len(rows)} inputs): {some_of(flagged)}. See {file}."
        )
