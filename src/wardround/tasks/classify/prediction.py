"""Classify new images, with their reports if a table gives any, and write predictions.csv."""

from dataclasses import dataclass
from pathlib import Path

from wardround.core.errors import InputError
from wardround.core.files import make_folder
from wardround.core.progress import Progress
from wardround.core.task import Json, Predictions
from wardround.imaging.images import list_files, list_scans, read_image
from wardround.imaging.patients import IMAGE_COLUMNS, find_cases_table, image_cell, rows_by_image
from wardround.imaging.tables import read_table, write_table
from wardround.tasks.classify.data import notes_on_reports, report_of
from wardround.tasks.classify.features import IMAGES_AT_ONCE
from wardround.tasks.classify.image_encoder import to_pixels
from wardround.tasks.classify.learning import ClassifyLearner
from wardround.tasks.classify.metrics import uncertainty_of

OWN_COLUMNS = ("report_used", "uncertainty", "imputation_variance")


@dataclass(frozen=True)
class Input:
    name: str
    path: Path
    report: str = ""


def predict_files(
    learner: ClassifyLearner, source: Path, out: Path, progress: Progress, *, reports: bool
) -> Predictions:
    if reports and not learner.knows_reports:
        progress.warn("This model was trained without reports, and reads none.")
    inputs, problems = _inputs(source, progress, reports=reports and learner.knows_reports)
    make_folder(out)
    results: list[Json] = []
    with progress.bar("Classifying", len(inputs)) as advance:
        for start in range(0, len(inputs), IMAGES_AT_ONCE):
            batch = inputs[start : start + IMAGES_AT_ONCE]
            results += _classify(learner, batch, problems)
            advance(len(batch))
    learner.encoders.warn_of_cuts(progress)
    write_table(out / "predictions.csv", ["image", *learner.labels, *OWN_COLUMNS], results)
    return Predictions(out / "predictions.csv", len(results), results, problems)


def _inputs(source: Path, progress: Progress, *, reports: bool) -> tuple[list[Input], list[str]]:
    """A table's rows first, as it names them. Of a folder, then every other image."""
    beside = list_files(source) if source.is_dir() else {}
    listed = source if source.suffix.lower() == ".csv" else find_cases_table(beside)
    files = list_scans(listed.parent if listed else source)
    inputs: dict[str, Input] = {}
    problems: list[str] = []
    if listed:
        table = read_table(listed, IMAGE_COLUMNS)
        rows, problems = rows_by_image(table, list(files))
        for note in notes_on_reports(table) if reports else ():
            progress.warn(note)
        for name, row in rows.items():
            inputs[name] = Input(image_cell(row), files[name], report_of(row) if reports else "")
    elif reports and (others := [n for n in beside if "/" not in n and n.lower().endswith(".csv")]):
        progress.warn(f"{others[0]} is not read. If it holds reports, name it cases.csv.")
    if source != listed:
        inputs |= {name: Input(name, path) for name, path in files.items() if name not in inputs}
    return list(inputs.values()), problems


def _classify(learner: ClassifyLearner, batch: list[Input], problems: list[str]) -> list[Json]:
    readable, pixels = [], []
    for one in batch:
        try:
            pixels.append(to_pixels(read_image(one.path), learner.options.image_size))
            readable.append(one)
        except InputError as error:
            problems.append(str(error))
    if not readable:
        return []
    reading = learner.read(learner.encoders.encode(pixels, [one.report for one in readable]))
    uncertainty = uncertainty_of(reading.logits, reading.strangeness).tolist()
    variance = None if reading.variance is None else reading.variance.mean(1).tolist()
    return [
        {
            "image": one.name,
            **{label: round(p, 6) for label, p in zip(learner.labels, probabilities, strict=True)},
            "report_used": bool(one.report),
            "uncertainty": round(uncertainty[row], 6),
            "imputation_variance": None if one.report or not variance else round(variance[row], 6),
        }
        for row, (one, probabilities) in enumerate(
            zip(readable, reading.logits.sigmoid().tolist(), strict=True)
        )
    ]
