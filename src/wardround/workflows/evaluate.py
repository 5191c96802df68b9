"""`evaluate`: score a trained model on this machine's own labelled files."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal
from uuid import uuid4

import torch

from wardround.core.cache import Cache
from wardround.core.commissioning import Entry
from wardround.core.errors import InputError
from wardround.core.files import is_run, write_json
from wardround.core.progress import Progress
from wardround.core.results_folder import Footprint, claim_results
from wardround.core.runtime import DeviceChoice, PrecisionChoice
from wardround.core.statistics.site_means import metrics_by_site
from wardround.core.study import Compute
from wardround.core.study.reading import parse_section
from wardround.core.task import SPLITS, Json, Split
from wardround.core.task_abilities import CommissioningLearner, SelfCheckingData
from wardround.report.site_page import SITE_PAGE_WRITES, write_site_page
from wardround.workflows import StrPath
from wardround.workflows.data_checks.unseen_cases import choose_cases
from wardround.workflows.models.model_folder import load_model
from wardround.workflows.runs.run_folder import refuse_inside

_METRICS, _DETAILS = "metrics.json", "details.json"


def evaluate(
    model: StrPath,
    data: StrPath,
    out: StrPath,
    *,
    split: Split | Literal["all"] | None = None,
    device: DeviceChoice = "auto",
    precision: PrecisionChoice = "auto",
    progress: Progress | None = None,
    **site_keys: Any,
) -> Json:
    """Score the `model` folder on the labelled folder `data`, into `out`. Return the metrics.

    Unless `split` says otherwise, the cases that did not train the model are scored. `device` and
    `precision` are as in a study's `[compute]`, and `site_keys`, such as `dose=True`, as in its
    `[sites.NAME]`. Raises InputError for a damaged model, faulty data, an empty split, a missing
    extra, or an `out` that is a run or a comparison.

        print(wardround.evaluate("run/model", "labelled-scans", out="scores")["mean"])
    """
    progress, folder, out = progress or Progress(), Path(data).resolve(), Path(out)
    refuse_inside([folder], out)
    if is_run(out):
        raise InputError(f"{out} is a run, whose metrics.json is never overwritten.")
    if (out / "comparison.json").exists():
        raise InputError(f"{out} is a comparison, whose files are never overwritten.")
    if split not in (None, "all", *SPLITS):
        raise InputError(f"The split is one of {', '.join(SPLITS)} and all, not '{split}'.")
    compute = parse_section(Compute, {"device": device, "precision": precision})
    loaded = load_model(Path(model), compute.runtime())
    keys = {key: value for key, value in site_keys.items() if value is not None}
    site = parse_section(loaded.task.site_options, keys | {"data": folder})
    chosen = choose_cases(Path(model), loaded, site, split, progress)
    if isinstance(chosen.data, SelfCheckingData) and (fault := chosen.data.fault()):
        progress.warn(f"The scores may mean nothing. {fault.advice}")
    reads = {folder.name: [chosen.fingerprint]}
    if keys.get("dose"):
        # A commissioning report is a dated record. Never equal, so that it is moved, not replaced.
        reads["the commissioning report"] = [uuid4().hex]
    footprint = Footprint(reads, [_METRICS, _DETAILS, *SITE_PAGE_WRITES])

    def say_moved(earlier: Path) -> None:
        progress.warn(f"{out} held other scores, which are now in {earlier}.")

    with (
        claim_results(out, "evaluate", loaded.record.sha256, footprint, say_moved),
        torch.no_grad(),
        Cache() as cache,
    ):
        prepared = loaded.learner.prepare(chosen.data, cache, progress)
        # Nothing leaves this machine, so no figure is withheld.
        scores = loaded.learner.score(prepared, chosen.split, loaded.calibration, min_patients=1)
        if isinstance(loaded.learner, CommissioningLearner):
            scores = loaded.learner.commission(
                prepared, chosen.split, scores, 1, loaded.record.sha256, progress
            )
        if (report := scores.commissioning) and chosen.note:
            verdicts = {**report.verdicts, "Cases": Entry(chosen.note)}
            scores = replace(scores, commissioning=replace(report, verdicts=verdicts))
        patients = chosen.data.patients(chosen.split)
        shown = write_site_page(out, folder.name, loaded.task, scores, patients, loaded.calibration)
        write_json(out / _DETAILS, shown.details, private=True)
        metrics = metrics_by_site(loaded.task, {folder.name: scores.metrics}, [folder.name])
        metrics |= {"note": chosen.note} if chosen.note else {}
        write_json(out / _METRICS, metrics, private=True)
    return metrics
