"""`predict`: use a trained model on this machine's own files."""

from typing import Any

from wardround.core.progress import Progress
from wardround.core.runtime import DeviceChoice, PrecisionChoice
from wardround.core.task import Predictions
from wardround.workflows import StrPath
from wardround.workflows.load import load
from wardround.workflows.models.predictor import checked_paths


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
    checked_paths(input, out)  # before the model is loaded, which takes seconds
    loaded = load(model, device=device, precision=precision)
    return loaded.predict(input, out, progress=progress, **options)
