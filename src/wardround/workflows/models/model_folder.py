"""A trained model on disk: its tensors, what they mean, and its card."""

from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import safetensors.torch
from pydantic import BaseModel

from wardround.core.errors import InputError
from wardround.core.familiarity import moments_in
from wardround.core.files import make_folder, read_versioned, write_bytes, write_json
from wardround.core.parts import Tensors, assign, find_mismatch, sha256_of, tensors_of
from wardround.core.registry import find_task
from wardround.core.runtime import Runtime
from wardround.core.seeds import seeded
from wardround.core.study import Section, Study
from wardround.core.task import Json, Learner, Task
from wardround.workflows.models.model_card import model_card
from wardround.workflows.runs.outcome import StudyOutcome

MODEL_FORMAT = 2


class Trainer(BaseModel):
    #: None stands for the sites of a model that does not name them.
    site: str | None
    cases: int
    #: For an ancestor's site, the start of that ancestor's hash.
    model: str | None = None
    #: What the site had spent of its privacy budget by the end, if it had one.
    epsilon: float | None = None


class ModelRecord(BaseModel):
    """The content of model.json."""

    format: int
    wardround: str
    task: str
    recipe: str
    round: int
    sha256: str
    options: dict[str, Any]
    plan: dict[str, Any]
    calibration: dict[str, Any]
    #: These two are absent in format 1.
    trained_by: list[Trainer] = []
    earlier_trainers: list[Trainer] = []


@dataclass(frozen=True)
class LoadedModel:
    task: Task
    options: Section
    learner: Learner
    calibration: Json
    record: ModelRecord


def save_model(folder: Path, study: Study, task: Task, outcome: StudyOutcome) -> None:
    chosen = outcome.chosen
    record = ModelRecord(
        format=MODEL_FORMAT,
        wardround=version("wardround"),
        task=study.task,
        recipe=study.recipe,
        round=chosen.round,
        sha256=chosen.model.sha256,
        options=study.options.model_dump(mode="json"),
        plan=outcome.plan.content,
        calibration=chosen.calibration,
        trained_by=[
            Trainer(site=site, cases=cases, epsilon=outcome.spent.get(site, {}).get("epsilon"))
            for site, cases in outcome.plan.cases.items()
            if outcome.participation[site]["rounds"]
        ],
        earlier_trainers=[Trainer(**trainer) for trainer in outcome.earlier_trainers],
    )
    make_folder(folder)
    write_bytes(folder / "model.safetensors", safetensors.torch.save(chosen.model.tensors))
    write_bytes(folder / "README.md", model_card(study, task, outcome).encode())
    write_json(folder / "model.json", record.model_dump())


def read_record(folder: Path) -> ModelRecord:
    if not (folder / "model.json").is_file():
        nested = (folder / "model" / "model.json").is_file()
        cure = f"Give {folder / 'model'}." if nested else "Give the model folder of a finished run."
        raise InputError(f"{folder} is not a wardround model: it has no model.json. {cure}")
    content = read_versioned(folder / "model.json", MODEL_FORMAT)
    try:
        return ModelRecord.model_validate(content)
    except ValueError as error:
        raise _damaged(folder, "model.json does not describe one") from error


def read_model(folder: Path) -> tuple[ModelRecord, Tensors]:
    record = read_record(folder)
    try:
        return record, safetensors.torch.load_file(folder / "model.safetensors")
    except (OSError, safetensors.SafetensorError) as error:
        raise _damaged(folder, "model.safetensors cannot be read") from error


def load_model(folder: Path, runtime: Runtime) -> LoadedModel:
    record, tensors = read_model(folder)
    task = find_task(record.task)
    try:
        options = task.options.model_validate(record.options)
        with seeded("unused initial weights"):
            learner = task.learner(options, record.plan, runtime)
        # Describing the model reads every key that prediction needs, so damage shows up here.
        task.describe(options, record.plan, record.calibration)
        moments_in(record.calibration)
    except (LookupError, TypeError, ValueError, AttributeError) as error:
        raise _damaged(folder, "model.json does not describe one") from error
    live = tensors_of(learner, "shared")
    if fault := find_mismatch(tensors, live):
        raise _damaged(folder, fault)
    require_intact(folder, record, tensors)
    assign(live, tensors)
    learner.model.eval()
    return LoadedModel(task, options, learner, record.calibration, record)


def require_intact(folder: Path, record: ModelRecord, tensors: Tensors) -> None:
    # NumPy, which hashes them, lacks some of the types that a foreign file may hold.
    with suppress(TypeError):
        if sha256_of(tensors) == record.sha256:
            return
    raise _damaged(folder, "its tensors are not the ones that model.json names")


def _damaged(folder: Path, reason: str) -> InputError:
    return InputError(f"{folder} is damaged, or is not a wardround model: {reason}.")
