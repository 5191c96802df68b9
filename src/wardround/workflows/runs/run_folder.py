"""A run's folder: which study it belongs to, who may write to it, and whether it is finished."""

import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from wardround.core.errors import InputError
from wardround.core.files import (
    RUN_LOCK,
    holds_files,
    is_run,
    locked,
    make_folder,
    read_json,
    read_versioned,
    write_json,
)
from wardround.core.progress import Progress
from wardround.core.runtime import Runtime
from wardround.core.study import Study
from wardround.core.study.late_sites import added_sites, with_added_sites
from wardround.core.study.sizing import SCHEDULE_KEYS, sized
from wardround.core.study.stored import (
    as_begun,
    changes,
    defaults_of,
    require_same,
    require_same_study,
    sizing_of,
)
from wardround.core.task import Json
from wardround.federation.checkpoint import Checkpoints
from wardround.federation.differential_privacy.ledger import SECRET_FILE
from wardround.federation.saver import Saver
from wardround.federation.study_state import Plan
from wardround.workflows import StrPath
from wardround.workflows.runs.activity import Activity

RUN_FORMAT = 1
COMPARISON = "comparison"
_KEYS_OF_A_RUN = {"format", "id", "study", "plan", "cases", "unhidden", "runtime"}
# The fields of `Plan` that run.json holds under their own names.
_OF_THE_PLAN = (
    "cases",
    "unhidden",
    "seals",
    "set_aside",
    "restarts",
    "trained",
    "late",
    "unhidden_earlier",
)


@dataclass(frozen=True)
class Run:
    """A run's files. It is finished once metrics.json exists."""

    folder: Path

    @property
    def model(self) -> Path:
        return self.folder / "model"

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    @property
    def metrics(self) -> Json:
        content: Json = read_json(self.folder / "metrics.json")
        return content

    @property
    def finished(self) -> bool:
        return (self.folder / "metrics.json").exists()

    @property
    def comparison(self) -> Path | None:
        """The folder with the report that `evaluate` or `compare_with_local` asked for."""
        folders = self.folder, self.folder / COMPARISON
        return next((one for one in folders if (one / "comparison.json").exists()), None)

    def site(self, name: str) -> Path:
        return self.folder / "sites" / name


class RunWriter:
    """Held by the one process that may change a run."""

    def __init__(self, run: Run, study: Study, saver: Saver, progress: Progress) -> None:
        self.run = run
        self.saver = saver
        self.activity = Activity(study.sites)
        self.checkpoints = Checkpoints(run.folder / "checkpoint", run.folder / "rounds.jsonl")
        #: The study with the defaults that the run began with, but without its planned values.
        self.unsized = study
        self._file = run.folder / "run.json"
        self._begun: Json | None = None
        #: The study's sites that the run has not taken in yet, and whether it masked without them.
        self.added_sites: list[str] = []
        self.was_masked = False
        if self._file.exists():
            self._begun = read_versioned(self._file, RUN_FORMAT)
        if self._begun:
            if not set(self._begun) >= _KEYS_OF_A_RUN:
                raise InputError(f"{self._file} is not a wardround run's. Choose another --out.")
            self.was_masked = self._begun["study"]["privacy"]["secure_aggregation"]
            added = [] if study.evaluated else added_sites(study, self._begun)
            if added:
                self.added_sites, self._begun = added, with_added_sites(study, self._begun)
            self.unsized = as_begun(study, self._begun, progress)
            require_same_study(self.run.folder, self._begun["study"], self.study)
            if added and run.finished:
                raise InputError(
                    f"{run.folder} is finished, without {', '.join(added)}. To train on with the "
                    f"new site, put start_from = '{run.model}' at the top of the study file, and "
                    "choose a new --out. To only test the model there, set `evaluate`."
                )
        #: Tells this run from another of the same study. A site's folder takes the coordinator's.
        self.id: str = self._begun["id"] if self._begun else secrets.token_hex(8)

    @property
    def study(self) -> Study:
        """The study as this run trains it."""
        return sized(self.unsized, sizing_of(self.unsized, self._begun or {}))

    @property
    def plan(self) -> Plan | None:
        if not (begun := self._begun):
            return None
        held = {key: begun[key] for key in _OF_THE_PLAN if key in begun}
        sizing = sizing_of(self.unsized, begun)
        return Plan(begun["plan"], sizing=sizing, **held)

    def begin(self, plan: Plan, runtime: Runtime, progress: Progress) -> None:
        """Bind the folder to this study and plan. Before this, a corrected study may reuse it."""
        if self._begun is None:
            record = {
                "format": RUN_FORMAT,
                "wardround": version("wardround"),
                "id": self.id,
                "study": sized(self.unsized, plan.sizing).settings(),
                "defaults": defaults_of(self.unsized),
                "sizing": plan.sizing and plan.sizing.model_dump(),
                "plan": plan.content,
                **{key: getattr(plan, key) for key in _OF_THE_PLAN},
                "runtime": runtime.describe(),
            }
            write_json(self._file, record)
            self._begun = record
            self.write_plan()
            return
        require_same(self.run.folder, self._begun["plan"], plan.content, "another plan")
        if self.added_sites:
            self.record(plan)
            self.added_sites = []
        if changed := changes(self._begun["runtime"], runtime.describe()):
            progress.warn(f"The model will not equal an unbroken run's: {'; '.join(changed)}.")

    def write_plan(self, expected_seconds: float | None = None) -> None:
        """Write plan.json, which is for people. A resumed run reads its plan from run.json."""
        plan = self.plan
        assert plan is not None
        content = {
            "schedule": self.study.federation.model_dump(include={*SCHEDULE_KEYS, "stop_early"}),
            "expected_seconds": expected_seconds and round(expected_seconds),
            "sizing": plan.sizing and plan.sizing.model_dump(),
            self.study.task: plan.content,
        }
        write_json(self.run.folder / "plan.json", content)

    def record(self, plan: Plan) -> None:
        """Record that sites have joined, or been set aside."""
        assert self._begun is not None
        self.saver.wait()
        self._begun |= {key: getattr(plan, key) for key in _OF_THE_PLAN}
        write_json(self._file, self._begun)

    def note_end_of_training(self) -> None:
        """Record the study's name, owner and date, so that every card and report has the same."""
        assert self._begun is not None
        self._begun |= {"about": self.unsized.about()}
        write_json(self._file, self._begun)

    def finish(self, metrics: Json) -> None:
        write_json(self.run.folder / "metrics.json", metrics)

    def tidy(self) -> None:
        """Delete what only resuming needed. The caches hold copies of patients' images."""
        for name in self.study.sites:
            shutil.rmtree(self.run.site(name) / "cache", ignore_errors=True)
            (self.run.site(name) / SECRET_FILE).unlink(missing_ok=True)
        shutil.rmtree(self.run.folder / "checkpoint", ignore_errors=True)


@contextmanager
def open_run(folder: Path, study: Study, progress: Progress) -> Iterator[RunWriter]:
    if holds_files(make_folder(folder)) and not is_run(folder):
        raise InputError(f"{folder} is not empty, and is not a run. Choose a new folder for --out.")
    with locked(folder / RUN_LOCK), Saver() as saver:
        make_folder(folder / "sites")
        yield RunWriter(Run(folder), study, saver, progress)


def refuse_inside(data: Iterable[Path], *written: StrPath | None) -> None:
    for folder in data:
        for out in map(Path, filter(None, written)):
            if out.resolve().is_relative_to(folder.resolve()):
                raise InputError(
                    f"{out} is inside the data folder {folder}, which is never written to."
                )
