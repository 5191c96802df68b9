"""Classify new images and clips, with any reports that a table gives, into predictions.csv."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from wardround.core.cache import Cache
from wardround.core.errors import Remarks
from wardround.core.familiarity import Familiarity, is_unfamiliar
from wardround.core.files import failing_alone
from wardround.core.progress import Progress
from wardround.core.results_folder import Footprint
from wardround.core.task import Json, Predictions
from wardround.imaging.images import find_scans, list_files
from wardround.imaging.predicting import RUN_WRITES, Frame, PredictionRun
from wardround.imaging.tables import TABLE_SUFFIXES, Row, read_table, write_table
from wardround.imaging.tables.cases_table import IMAGE_COLUMNS, find_cases_table, image_cell
from wardround.tasks.classify import evidence
from wardround.tasks.classify.conformal import ANSWERS, IMAGE_ONLY, WITH_REPORT, Limits, Rule
from wardround.tasks.classify.features import NO_REPORT
from wardround.tasks.classify.image_encoder import descriptors_of, to_pixels
from wardround.tasks.classify.labels.listing import listed_rows, notes_on_reports, report_of
from wardround.tasks.classify.labels.public_sets import read_public_set
from wardround.tasks.classify.learning import ClassifyLearner
from wardround.tasks.classify.metrics import uncertainty_of
from wardround.tasks.classify.operating_points import COLUMNS, OperatingPoints
from wardround.tasks.classify.options import PredictOptions

_RESULTS, _POINTS = "predictions.csv", "operating_points.csv"


def footprint_of(source: Path) -> Footprint:
    files, rows = _inputs(source, Remarks(), reports=False)
    reports = {name: report_of(row) for name, row in rows.items()}
    reads: dict[str, list[Path | str]] = {n: [p, reports.get(n, "")] for n, p in files.items()}
    return Footprint(reads, [_RESULTS, _POINTS, evidence.FOLDER, *RUN_WRITES])


def extra_columns(labels: Sequence[str]) -> list[str]:
    """Return the columns of predictions.csv that follow the probabilities."""
    fixed = ["report_used", "uncertainty", "imputation_variance", "frame", "unfamiliar"]
    return [*fixed, *(f"{kind}/{label}" for kind in ("answer", "positive") for label in labels)]


def predict_files(
    learner: ClassifyLearner,
    calibration: Json,
    source: Path,
    out: Path,
    options: PredictOptions,
    progress: Progress,
) -> Predictions:
    limits = Limits(calibration, learner.labels, options.error_rate or learner.options.error_rate)
    rule, familiarity = learner.rule(calibration, limits.error_rate), Familiarity(calibration)
    reports = options.reports
    if reports and not learner.knows_reports:
        progress.warn("This model was trained without reports, and reads none.")
    reports, remarks = reports and learner.knows_reports, Remarks()
    files, rows = _inputs(source, remarks, reports=reports)
    names = {name: image_cell(row) for name, row in rows.items()}
    texts = {name: report_of(row) for name, row in rows.items() if reports}
    with Cache() as cache:
        real = learner.encoders.stating_findings(texts.values(), cache)
    remarks.count([name for name, text in texts.items() if text and text not in real], NO_REPORT)
    texts = {name: text for name, text in texts.items() if text in real}
    by_file: dict[str, list[Json]] = {}

    def classify(frames: Sequence[Frame]) -> list[list[Json]]:
        pixels = [to_pixels(frame.seen, learner.options.image_size) for frame in frames]
        maps = learner.encoders.maps_of(torch.stack(pixels))
        classified, distances = _classify(learner, rule, familiarity, frames, maps, texts)
        pictures.add(frames, classified, maps)
        run.note_distances(frames, distances)
        for frame, row in zip(frames, classified, strict=True):
            named = {"image": names.get(frame.name, frame.name)}
            by_file.setdefault(frame.name, []).append(named | row)
        return [findings_in(row) for row in classified]

    def findings_in(row: Json) -> list[Json]:
        return [
            {"frame": row["frame"], "label": k, "score": row[k], "answer": row[f"answer/{k}"]}
            for k in learner.labels
        ]

    run = PredictionRun(learner.labels, out, remarks, reader_version=learner.options.reader_version)
    pictures = evidence.EvidencePictures(learner, out)
    results: list[Json] = []
    for outcome in run.outcomes(files, classify, learner.encoders.images_at_once, progress):
        results += by_file.pop(outcome.first.name)
        with failing_alone(remarks.problems):
            pictures.write(outcome.first.name)
        if outcome.first.recording.header is not None:  # viewers may not show the report
            run.write_overlays(outcome)
    learner.encoders.warn_of_cuts(progress)
    pictures.tell(progress)
    modes = sorted({WITH_REPORT if row["report_used"] else IMAGE_ONLY for row in results})
    sentence, lacks_answers = limits.in_one_sentence(modes)
    (progress.warn if lacks_answers else progress.say)(sentence)
    points = OperatingPoints(calibration, learner.labels)
    write_table(out / _POINTS, COLUMNS, points.rows(rule, reads_reports=learner.knows_reports))
    file = out / _RESULTS
    write_table(file, ["image", *learner.labels, *extra_columns(learner.labels)], results)
    return run.predictions(file, results)


def _inputs(
    source: Path, remarks: Remarks, *, reports: bool
) -> tuple[dict[str, Path], dict[str, Row]]:
    """List the images and their table rows: the table's first, then the rest of a folder."""
    is_table = source.name.lower().endswith(TABLE_SUFFIXES) and not source.is_dir()
    if not is_table and not source.is_dir():
        return {source.name: source}, {}
    files = list_files(source.parent if is_table else source)
    images = find_scans(files, remarks)
    listed = source if is_table else find_cases_table(files)
    rows: dict[str, Row] = {}
    if public := read_public_set(files, listed, None, remarks):
        rows = listed_rows(public.table, images, remarks, public=True)
    elif listed:
        table = read_table(listed, IMAGE_COLUMNS, remarks.problems)
        rows = listed_rows(table, images, remarks, public=False)
        remarks.notes += notes_on_reports(table) if reports else []
    elif reports:
        tables = [n for n in files if "/" not in n and n.lower().endswith(TABLE_SUFFIXES)]
        remarks.count(tables, "Tables whose reports are not read, unless named cases.csv")
    return {name: images[name] for name in [*rows, *(() if is_table else images)]}, rows


def _classify(
    learner: ClassifyLearner,
    rule: Rule,
    familiarity: Familiarity,
    frames: Sequence[Frame],
    maps: Sequence[Tensor],
    texts: dict[str, str],
) -> tuple[list[Json], list[float]]:
    """Return each frame's row of predictions.csv, and its distance from the training data."""
    reports = [texts.get(frame.name, "") for frame in frames]
    features = learner.encoders.with_reports(maps, reports)
    output = learner.run_network(features)
    distances = familiarity.distances(descriptors_of(features.image, learner.options))
    unfamiliar = is_unfamiliar(distances)
    has_report, stances = features.has_report.cpu(), learner.stances_in(features).cpu()
    answers = rule.answers(output.logits.cpu(), has_report, stances, unfamiliar).tolist()
    positives = rule.positives(output.logits.cpu(), has_report).tolist()
    uncertainty = uncertainty_of(output.logits, output.strangeness).tolist()
    variance = None if output.variance is None else output.variance.mean(1).tolist()
    probabilities = output.logits.sigmoid().tolist()
    rows = []
    for n, (frame, report) in enumerate(zip(frames, reports, strict=True)):
        row: Json = {k: round(p, 6) for k, p in zip(learner.labels, probabilities[n], strict=True)}
        row |= {
            "report_used": bool(report),
            "uncertainty": round(uncertainty[n], 6),
            "imputation_variance": None if report or not variance else round(variance[n], 6),
            "frame": frame.number,
            "unfamiliar": bool(unfamiliar[n]) if familiarity.known else None,
        }
        row |= {f"answer/{k}": ANSWERS[a] for k, a in zip(learner.labels, answers[n], strict=True)}
        row |= {f"positive/{k}": p for k, p in zip(learner.labels, positives[n], strict=True)}
        rows.append(row)
    return rows, distances.tolist()
