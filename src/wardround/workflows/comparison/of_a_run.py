"""The comparison that a study file asks for, with `compare_with_local` or `evaluate`."""

from dataclasses import dataclass
from pathlib import Path

from wardround.core.errors import InputError
from wardround.core.files import make_folder, write_json
from wardround.core.progress import Progress
from wardround.core.runtime import choose_runtime
from wardround.core.study import Study
from wardround.core.task import Json
from wardround.federation.study_state import Plan
from wardround.report.comparison_page import write_comparison_page
from wardround.report.status.page import holds_report
from wardround.workflows.models.model_folder import read_record
from wardround.workflows.runs.run_folder import COMPARISON, RunWriter

LOCAL = "local"


@dataclass(frozen=True)
class RunComparison:
    """What the coordinator and each site both know of it."""

    writer: RunWriter

    @property
    def folder(self) -> Path:
        """A run that only evaluates is nothing but its comparison."""
        run = self.writer.run.folder
        return run if self.writer.study.evaluated else run / COMPARISON

    @property
    def given_models(self) -> dict[str, Path]:
        """By arm, the models that every party has."""
        match self.writer.study.evaluated:
            case (new, earlier):
                return {"the new model": new, "the earlier model": earlier}
            case (only,):
                return {"the model": only}
        return {"federated": self.writer.run.model}

    @property
    def arms(self) -> list[str]:
        return [*self.given_models, *[LOCAL] * self.writer.study.compare_with_local]

    @property
    def announcement(self) -> str:
        if self.writer.study.evaluated:
            return f"Nothing is trained. Each site scores {' and '.join(self.arms)}."
        return "Each training site now trains a model alone, to compare the federated one with."

    @property
    def is_due(self) -> bool:
        study = self.writer.study
        is_written = self.writer.run.finished and (self.folder / "comparison.json").exists()
        return bool(study.evaluated or study.compare_with_local) and not is_written

    def sites(self) -> list[str]:
        """The sites that take part. One that was set aside has left."""
        study = self.writer.study
        if study.evaluated:
            return list(study.sites)
        plan = self.writer.plan
        left = plan.set_aside if plan else {}
        record = read_record(self.writer.run.model)
        unused = set(study.training_sites) - {one.site for one in record.trained_by}
        return [s for s in study.sites if s not in left and not (record.trained_by and s in unused)]

    def begin(self, progress: Progress) -> None:
        """Bind the folder of a run that only evaluates to its study and models."""
        if self.writer.study.evaluated:
            self.writer.begin(Plan({}, {}), choose_runtime("cpu", "fp32"), progress)

    def write(self, details: Json, by_arm: Json) -> None:
        write_json(make_folder(self.folder) / "details.json", details)
        write_json(self.folder / "comparison.json", by_arm)
        if self.writer.study.evaluated:
            self.writer.finish(by_arm[self.arms[0]])
        write_comparison_page(self.folder)

    def write_page_if_missing(self) -> None:
        """The page comes last and takes longest, so a party may have been stopped before it."""
        if self.writer.run.comparison and not holds_report(self.folder / "report.html"):
            write_comparison_page(self.folder)


def require_models(study: Study) -> None:
    """Raise InputError unless each model in `evaluate` is here, and is of the study's task."""
    hashes = set()
    for model in study.evaluated:
        if not model.exists():
            raise InputError(
                f"`evaluate` names {model}, which does not exist. Every party needs its own copy "
                "of each model. A site that trained one has it in its --out from then, as `model`."
            )
        if (record := read_record(model)).task != study.task:
            raise InputError(f"{model} is a `{record.task}` model, not a `{study.task}` one.")
        hashes.add(record.sha256)
    if len(hashes) < len(study.evaluated):
        raise InputError("`evaluate` names the same model twice.")
