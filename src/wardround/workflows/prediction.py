"""`predict` and `evaluate`: use a trained model on this machine's own files."""

import math
import os
from pathlib import Path
from typing import Any

import torch

from wardround.core.cache import Cache
from wardround.core.errors import InputError, some_of
from wardround.core.familiarity import LIMIT
from wardround.core.files import make_folder, write_json
from wardround.core.progress import Progress
from wardround.core.runtime import DeviceChoice, PrecisionChoice, Runtime, choose_runtime
from wardround.core.study import Compute
from wardround.core.study_file import parse_section
from wardround.core.task import SPLITS, Json, Predictions, Split, metrics_by_site
from wardround.report.site_page import write_site_page
from wardround.workflows.model_folder import load_model
from wardround.workflows.run_folder import is_run, refuse_inside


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
    loaded = load_model(Path(model), _runtime(device, precision))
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


def evaluate(
    model: str | os.PathLike[str],
    data: str | os.PathLike[str],
    out: str | os.PathLike[str],
    *,
    split: Split | None = None,
    device: DeviceChoice = "auto",
    precision: PrecisionChoice = "auto",
    progress: Progress | None = None,
    **site_keys: Any,
) -> Json:
    """Score the model on a labelled folder: on all of its cases, or on one split.

    `site_keys` are those of a study's `[sites.NAME]` table. Returns what metrics.json holds.
    """
    progress, folder, out = progress or Progress(), Path(data).resolve(), Path(out)
    refuse_inside(out, folder)
    if is_run(out):
        raise InputError(f"{out} is a run, whose metrics.json is never overwritten.")
    if split not in (None, *SPLITS):
        raise InputError(f"The split is one of {', '.join(SPLITS)}, not '{split}'.")
    loaded = load_model(Path(model), _runtime(device, precision))
    given = {key: value for key, value in site_keys.items() if value is not None}
    role = "train" if split else "external"
    site = parse_section(loaded.task.site_options, given | {"data": folder, "role": role})
    cases = loaded.task.read_site(loaded.options, site, progress)
    for note in cases.notes:
        progress.warn(note)
    if not cases.patients(split or "test"):
        raise InputError(f"{folder} has no case in the {split} split.")
    with torch.no_grad(), Cache() as cache:
        prepared = loaded.learner.prepare(cases, cache, progress)
        # Nothing leaves this machine, so no figure is withheld.
        scores = loaded.learner.score(prepared, split or "test", loaded.calibration, min_patients=1)
        patients = cases.patients(split or "test")
        write_site_page(make_folder(out), folder.name, loaded.task, scores, patients)
    metrics = metrics_by_site(loaded.task, {folder.name: scores.metrics}, [folder.name])
    write_json(out / "metrics.json", metrics)
    return metrics


def _runtime(device: DeviceChoice, precision: PrecisionChoice) -> Runtime:
    compute = parse_section(Compute, {"device": device, "precision": precision})
    return choose_runtime(compute.device, compute.precision)
