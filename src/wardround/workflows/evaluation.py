"""`evaluate`: score a trained model on this machine's own labelled files."""

import os
from pathlib import Path
from typing import Any

import torch

from wardround.core.cache import Cache
from wardround.core.cases import SplitCases
from wardround.core.errors import InputError
from wardround.core.files import make_folder, write_json
from wardround.core.progress import Progress
from wardround.core.runtime import DeviceChoice, PrecisionChoice
from wardround.core.site_metrics import metrics_by_site
from wardround.core.study import Compute
from wardround.core.study_file import parse_section
from wardround.core.task import SPLITS, Json, Split
from wardround.report.site_page import write_site_page
from wardround.workflows.model_folder import load_model
from wardround.workflows.run_folder import is_run, refuse_inside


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
    refuse_inside([folder], out)
    if is_run(out):
        raise InputError(f"{out} is a run, whose metrics.json is never overwritten.")
    if split not in (None, *SPLITS):
        raise InputError(f"The split is one of {', '.join(SPLITS)}, not '{split}'.")
    compute = parse_section(Compute, {"device": device, "precision": precision})
    loaded = load_model(Path(model), compute.runtime())
    given = {key: value for key, value in site_keys.items() if value is not None}
    role = "train" if split else "external"
    site = parse_section(loaded.task.site_options, given | {"data": folder, "role": role})
    cases = loaded.task.read_site(loaded.options, site, progress)
    for note in cases.notes:
        progress.warn(note)
    if not cases.patients(split or "test"):
        raise InputError(f"{folder} has no case in the {split} split.")
    if split and isinstance(cases, SplitCases):  # the others need not be prepared
        cases = cases.only(split)
    with torch.no_grad(), Cache() as cache:
        prepared = loaded.learner.prepare(cases, cache, progress)
        # Nothing leaves this machine, so no figure is withheld.
        scores = loaded.learner.score(prepared, split or "test", loaded.calibration, min_patients=1)
        patients = cases.patients(split or "test")
        write_site_page(make_folder(out), folder.name, loaded.task, scores, patients)
    metrics = metrics_by_site(loaded.task, {folder.name: scores.metrics}, [folder.name])
    write_json(out / "metrics.json", metrics)
    return metrics
