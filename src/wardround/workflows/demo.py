"""`demo`: a first run, which needs no data."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from wardround.core.errors import InputError
from wardround.core.files import make_folder, write_bytes
from wardround.core.progress import Progress
from wardround.core.registry import find_task, task_names, text_beside
from wardround.core.study.reading import Overrides
from wardround.core.task import Predictions
from wardround.core.task_abilities import TaskWithPhantoms
from wardround.imaging.images import OVERLAY_SUFFIX
from wardround.report.run_page import write_run_page
from wardround.workflows import StrPath
from wardround.workflows.predict import predict
from wardround.workflows.runs.run_folder import Run
from wardround.workflows.train import train

_DEMO_MARK = ".wardround-demo"
# Its demo is the quickest to give a picture.
_FIRST = "detect"
_SIMULATED = "A demo on simulated images. Its scores say nothing of how a model does on patients."


@dataclass(frozen=True)
class Demo:
    study: Path
    run: Run
    predictions: Predictions


def demo(
    task: str | None = None,
    out: StrPath = "wardround-demo",
    *,
    overrides: Overrides = (),
    progress: Progress | None = None,
) -> dict[str, Demo]:
    """Generate phantoms, train on them and predict, in `out/TASK`, for one `task` or for all.

    `overrides` replaces keys of the demo's study. Raises InputError for an unknown task, a task
    without a demo, or an `out` whose files the demo would overwrite.

        print(wardround.demo("detect")["detect"].run.metrics["mean"])
    """
    progress = progress or Progress()
    report = Path(out) / "report.html"
    if report.exists() and not any(report.parent.glob(f"*/{_DEMO_MARK}")):
        raise InputError(f"{report} is not the demo's. Choose another folder for --out.")
    demos = {}
    for name in [task] if task else sorted(task_names(), key=lambda name: name != _FIRST):
        chosen, folder = find_task(name), Path(out) / name
        if (study_text := text_beside(chosen, "demo.toml")) is None:
            if task:
                raise chosen.lacks("show a demo", "demo.toml")
            progress.say(f"The task {name} has no demo.")
            continue
        if not isinstance(chosen, TaskWithPhantoms):
            raise chosen.lacks("show a demo", "write_phantoms")
        if any(make_folder(folder).iterdir()) and not (folder / _DEMO_MARK).exists():
            raise InputError(f"{folder} holds other files. Choose another folder for --out.")
        (folder / _DEMO_MARK).touch()
        progress.say(f"The {name} demo, on simulated images, in {folder}")
        study, unseen = folder / "study.toml", chosen.write_phantoms(folder / "data")
        write_bytes(study, study_text.encode())
        run = train(study, folder / "run", overrides=overrides, progress=progress)
        # Old predictions may be another model's. They show only phantoms, so deleting them is safe.
        shutil.rmtree(folder / "predictions", ignore_errors=True)
        predictions = predict(run.model, unseen, folder / "predictions", progress=progress)
        if picture := min(
            (folder / "predictions").rglob("*.png"), key=_overlays_first, default=None
        ):
            progress.say(f"A picture of the {name} demo's results: {picture}")
        demos[name] = Demo(study, run, predictions)
    write_run_page(report, [done.run.folder for done in demos.values()], _SIMULATED)
    return demos


def _overlays_first(picture: Path) -> tuple[bool, Path]:
    return not picture.name.endswith(OVERLAY_SUFFIX), picture
