"""`report`: write a run's or a comparison's page again, and its curves for TensorBoard."""

from pathlib import Path

from wardround.core.errors import InputError
from wardround.report.comparison_page import write_comparison_page
from wardround.report.run_page import write_run_page
from wardround.report.status.page import holds_report
from wardround.report.tensorboard import write_curves
from wardround.workflows import StrPath
from wardround.workflows.runs.run_folder import Run


def write_report(folder: StrPath, *, tensorboard: StrPath | None = None) -> Path:
    """Write the report.html of the run or comparison in `folder` again, and return its path.

    With `tensorboard`, a run's curves go into that folder, which is returned if the run is
    unfinished. Raises InputError if `folder` holds nothing to report on.

        page = wardround.write_report("run", tensorboard="curves")
    """
    run = Run(Path(folder))
    has_rounds = (run.folder / "rounds.jsonl").exists()
    if tensorboard:
        if not has_rounds:
            raise InputError(f"{run.folder} has no rounds.jsonl. Give a run's folder.")
        write_curves(run.folder, Path(tensorboard))
        if not run.finished:
            return Path(tensorboard)
    if (run.folder / "comparison.json").exists():
        write_comparison_page(run.folder)
    elif has_rounds and run.finished:
        write_run_page(run.report, [run.folder])
    else:
        raise InputError(f"{run.folder} is no finished run of `train`, `serve` or `compare`.")
    return run.report


def report_if_missing(run: Run) -> None:
    if not holds_report(run.report):
        write_report(run.folder)
