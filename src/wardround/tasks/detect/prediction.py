"""Detect in new images and clips, and write detections.json and the overlays."""

from collections.abc import Sequence
from pathlib import Path

from wardround.core.errors import Remarks
from wardround.core.familiarity import Familiarity
from wardround.core.files import write_json
from wardround.core.progress import Progress
from wardround.core.results_folder import Footprint
from wardround.core.task import Json, Predictions
from wardround.imaging.images import Files, find_scans, list_files
from wardround.imaging.predicting import RUN_WRITES, Frame, PredictionRun
from wardround.tasks.detect.boxes import Detections
from wardround.tasks.detect.learning import DetectLearner
from wardround.tasks.detect.model import IMAGES_AT_ONCE
from wardround.tasks.detect.options import PredictOptions

_RESULTS = "detections.json"


def footprint_of(source: Path) -> Footprint:
    reads = {name: [path] for name, path in _inputs(source, Remarks()).items()}
    return Footprint(reads, [_RESULTS, *RUN_WRITES])


def _inputs(source: Path, remarks: Remarks) -> Files:
    if source.is_dir():
        return find_scans(list_files(source), remarks)
    return Files(source.parent, [source.name])


def predict_files(
    learner: DetectLearner,
    calibration: Json,
    source: Path,
    out: Path,
    options: PredictOptions,
    progress: Progress,
) -> Predictions:
    detector, classes, familiarity = learner.model, learner.classes, Familiarity(calibration)
    min_score = calibration["min_score"] if options.min_score is None else options.min_score

    def detect(frames: Sequence[Frame]) -> list[list[Json]]:
        views = [detector.view(frame.seen) for frame in frames]
        found, descriptors = detector.detect(views, min_score)
        run.note_distances(frames, familiarity.distances(descriptors).tolist())
        return [detections(*pair, classes) for pair in zip(frames, found, strict=True)]

    remarks = Remarks()
    files = _inputs(source, remarks)
    detector.absorb_adapters()
    run = PredictionRun(classes, out, remarks)
    results: list[Json] = []
    for outcome in run.outcomes(files, detect, IMAGES_AT_ONCE, progress):
        run.write_overlays(outcome)
        results += (result for in_frame in outcome.by_frame for result in in_frame)
    file = out / _RESULTS
    write_json(file, results, private=True)
    return run.predictions(file, results)


def detections(frame: Frame, found: Detections, classes: Sequence[str]) -> list[Json]:
    """Convert the boxes from fractions of what the model saw to pixels of the displayed image."""
    left, top, right, bottom = frame.recording.region or (0, 0, *frame.image.size)
    boxes = found.box.astype(float) * ((right - left, bottom - top) * 2) + (left, top) * 2
    boxes, scores = boxes.round(2), found.score.tolist()
    results = []
    for label, score, box in zip(found.label, scores, boxes.tolist(), strict=True):
        result = {"file": frame.name, "frame": frame.number, "label": classes[label]}
        result |= {"score": round(score, 4), "box": box}
        if spacing := frame.recording.spacing:
            result["box_width_mm"] = round((box[2] - box[0]) * spacing[0], 2)
            result["box_height_mm"] = round((box[3] - box[1]) * spacing[1], 2)
        results.append(result)
    return results
