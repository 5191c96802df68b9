"""Detect in new images and clips, and write the boxes, a row for each input, and the overlays."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from torch import Tensor

from wardround.core.errors import Remarks, some_of
from wardround.core.familiarity import Familiarity
from wardround.core.files import write_json
from wardround.core.progress import Progress
from wardround.core.results_folder import Footprint
from wardround.core.task import Json, Predictions
from wardround.imaging.predicting import RUN_WRITES, Frame, Outcome, PredictionRun
from wardround.imaging.prediction_inputs import find_inputs
from wardround.imaging.tables import write_table
from wardround.tasks.detect.boxes import Detections
from wardround.tasks.detect.learning import DetectLearner
from wardround.tasks.detect.options import PredictOptions
from wardround.tasks.detect.poses import OTHER_POSES, UPRIGHT, Pose, PoseSearch
from wardround.tasks.detect.thresholds import thresholds_of

_RESULTS, _TABLE, _INPUTS = "detections.json", "detections.csv", "inputs.csv"
_CORNERS = ("x0", "y0", "x1", "y1")
_COLUMNS = ("file", "frame", "label", "score", *_CORNERS, "box_width_mm", "box_height_mm")
_INPUT_COLUMNS = ("file", "frames", "boxes", "best_plane", "not_found", "read")
# A fetus turns little within a clip, so only every so many frames try all poses.
_FRAMES_BETWEEN_SEARCHES = 8


def footprint_of(source: Path) -> Footprint:
    reads = find_inputs(source, Remarks()).reads()
    return Footprint(reads, [_RESULTS, _TABLE, _INPUTS, *RUN_WRITES])


def predict_files(
    learner: DetectLearner,
    calibration: Json,
    source: Path,
    out: Path,
    options: PredictOptions,
    progress: Progress,
) -> Predictions:
    detector, classes, familiarity = learner.model, learner.classes, Familiarity(calibration)
    thresholds = reported_from = thresholds_of(calibration, classes)
    if options.min_score is not None:
        reported_from = np.full(len(classes), options.min_score)
    search = PoseSearch(detector, thresholds, float(reported_from.min()))
    poses: dict[str, list[Pose]] = defaultdict(list)

    def in_best_pose(frame: Frame, upright: Detections, descriptor: Tensor) -> list[Json]:
        earlier = poses[frame.name]
        recent = [pose for pose in OTHER_POSES if pose in earlier[-_FRAMES_BETWEEN_SEARCHES:]]
        tried = recent if frame.number % _FRAMES_BETWEEN_SEARCHES else OTHER_POSES
        best = search.best(upright, descriptor, lambda: frame.seen, tried)
        earlier.append(best.pose)
        run.note_distances([frame], familiarity.distances(best.descriptor[None]).tolist())
        return detections(frame, best.detections.above(reported_from), classes)

    def detect(frames: Sequence[Frame]) -> list[list[Json]]:
        views = [detector.view(frame.seen) for frame in frames]
        found, descriptors = detector.detect(views, search.min_score)
        return list(map(in_best_pose, frames, found, descriptors, strict=True))

    remarks = Remarks()
    files = find_inputs(source, remarks)
    detector.absorb_adapters()
    run = PredictionRun(classes, out, remarks, reader_version=detector.options.reader_version)
    results: list[Json] = []
    inputs: list[Json] = []
    for outcome in run.outcomes(files, detect, detector.images_at_once, progress):
        by_frame = poses.pop(outcome.first.name)
        run.write_overlays(outcome, ["" if p == UPRIGHT else f"Read {p}." for p in by_frame])
        results += (result for in_frame in outcome.by_frame for result in in_frame)
        inputs.append(_input_row(outcome, by_frame, classes))
    write_json(out / _RESULTS, results, private=True)
    write_table(out / _TABLE, _COLUMNS, map(_table_row, results))
    write_table(out / _INPUTS, _INPUT_COLUMNS, inputs)
    if turned := [row["file"] for row in inputs if row["read"] != str(UPRIGHT)]:
        progress.warn(
            f"Found only after turning or halving, so look at their overlays ({len(turned)} of "
            f"{len(inputs)} inputs): {some_of(turned)}. See {out / _INPUTS}."
        )
    return replace(
        run.predictions(out / _RESULTS, results),
        without_result=[row["file"] for row in inputs if not row["boxes"]],
        best_planes={
            row["file"]: row["best_plane"] for row in inputs if row["best_plane"] is not None
        },
    )


def _table_row(result: Json) -> Json:
    return dict.fromkeys(_COLUMNS) | result | dict(zip(_CORNERS, result["box"], strict=True))


def _input_row(outcome: Outcome, poses: Sequence[Pose], classes: Sequence[str]) -> Json:
    plane = outcome.best_plane
    return {
        "file": outcome.first.name,
        "frames": len(outcome.by_frame),
        "boxes": sum(map(len, outcome.by_frame)),
        "best_plane": plane.number if plane and len(outcome.by_frame) > 1 else None,
        "not_found": "; ".join(name for name in classes if name not in outcome.best),
        "read": str(poses[plane.number] if plane else UPRIGHT),
    }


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
