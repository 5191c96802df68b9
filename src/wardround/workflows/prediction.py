"""`predict`: use a trained model on this machine's own files."""

import math
import os
from pathlib import Path
from typing import Any

import torch

from wardround.core.errors import InputError, some_of
from wardround.core.familiarity import LIMIT
from wardround.core.files import make_folder, write_json
from wardround.core.progress import Progress
from wardround.core.runtime import DeviceChoice, PrecisionChoice
from wardround.core.study import Compute
from wardround.core.study_file import parse_section
from wardround.core.task import Predictions
from wardround.workflows.model_folder import load_model


def predict(
    model: str | os.PathLike[str],
    input: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    device: DeviceChoice = "auto",
    precision: PrecisionChoice = "auto",
    progress: Progress | None = None,
    **options: Any,
) -> Predictions:
    """Run the model on a file or a folder. `options` are the task's, such as `min_score`.

    An input that cannot be read is named in the result's `problems`, and the others are done.
    """
    source = Path(input)
    if not source.exists():
        raise InputError(f"{source} does not exist.")
    if source.resolve() == Path(out).resolve():
        raise InputError(f"--out is the input itself, {source}. Give the results their own folder.")
    compute = parse_section(Compute, {"device": device, "precision": precision})
    loaded = load_model(Path(model), compute.runtime())
    given = {key: value for key, value in options.items() if value is not None}
    chosen = parse_section(loaded.task.predict_options, given)
    progress = progress or Progress()
    with torch.no_grad():
        done = loaded.task.predict(
            loaded.learner, loaded.calibration, source, Path(out), chosen, progress
        )
    flags = make_folder(Path(out)) / "familiarity.json"
    flags.unlink(missing_ok=True)  # an earlier prediction's
    if done.distances:
        _flag_unfamiliar(done, flags, progress)
    return done


def _flag_unfamiliar(done: Predictions, file: Path, progress: Progress) -> None:
    rows = [
        {"input": name, "unfamiliar": None, "distance": None}
        if math.isnan(distance)
        else {"input": name, "unfamiliar": distance > LIMIT, "distance": round(distance, 2)}
        for name, distance in done.distances.items()
    ]
    write_json(file, rows)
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
