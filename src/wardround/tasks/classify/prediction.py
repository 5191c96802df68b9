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
from wardround.tasks.classify.data import notes_on_table, report_of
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
    inputs, problems = _inputs(source, progress, reports=reports and learner.options.reads_reports)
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
    if source.is_dir():
        listed = find_cases_table(list_files(source))
    else:
        listed = source if source.suffix.lower() == ".csv" else None
    if listed is None:
        return [Input(name, path) for name, path in list_scans(source).items()], []
    table, files = read_table(listed, IMAGE_COLUMNS), list_scans(listed.parent)
    rows, problems = rows_by_image(table, list(files))
    for note in notes_on_table(table, list(files), rows, with_reports=reports):
        progress.warn(note)
    inputs = [
        Input(image_cell(row), files[n], report_of(row) if reports else "")
        for n, row in rows.items()
    ]
    return inputs, problems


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
