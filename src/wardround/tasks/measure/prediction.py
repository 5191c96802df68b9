"""Outline and measure new images and clips, and write the masks, the table and the overlays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from wardround.core.errors import Remarks, some_of
from wardround.core.familiarity import UNFAMILIAR, Familiarity, is_unfamiliar
from wardround.core.files import name_with_ending, write_bytes
from wardround.core.progress import Progress
from wardround.core.results_folder import Footprint
from wardround.core.task import Json, Predictions
from wardround.imaging.predicting import RUN_WRITES, Frame, Outcome, PredictionRun
from wardround.imaging.prediction_inputs import find_inputs
from wardround.imaging.tables import write_table
from wardround.tasks.measure.geometry.measurements import Mask, Measured, leaves_frame, measure
from wardround.tasks.measure.geometry.outlining import Outline
from wardround.tasks.measure.intervals import factors_of
from wardround.tasks.measure.learning import MeasureLearner
from wardround.tasks.measure.options import PredictOptions
from wardround.tasks.measure.overlays import with_callipers
from wardround.tasks.measure.results import columns, row_of

_TABLE, _INPUTS, _CLASSES = "measurements.csv", "inputs.csv", "classes.txt"
_MASKS, _SEGMENTATIONS = "masks", "segmentations"
_INPUT_COLUMNS = ("image", "frames", "best_plane", "not_found", "pixel_width_mm", "pixel_height_mm")
_NO_CALIBRATION = "No pixel size is known, so these are pixels."


def footprint_of(source: Path) -> Footprint:
    writes = [_TABLE, _INPUTS, _CLASSES, _MASKS, _SEGMENTATIONS, *RUN_WRITES]
    return Footprint(find_inputs(source, Remarks()).reads(), writes)


@dataclass(frozen=True)
class Plane:
    """A frame with its outlines, by class."""

    frame: Frame
    outlines: Mapping[str, Outline]
    distance: float

    @property
    def unfamiliar(self) -> bool:
        return bool(is_unfamiliar(self.distance))

    @property
    def corner(self) -> tuple[int, int]:
        """Where the masks start in the displayed image."""
        region = self.frame.recording.region
        return (region.left, region.top) if region else (0, 0)

    def rank(self) -> tuple[bool, bool, int, int, float]:
        """The best plane is familiar, has the most structures, shows them whole, and is clear."""
        masks = [outline.mask for outline in self.outlines.values()]
        whole = sum(not leaves_frame(mask) for mask in masks)
        score = sum(outline.score for outline in self.outlines.values())
        return bool(masks), not self.unfamiliar, len(masks), whole, score

    def full_masks(self) -> dict[str, Mask]:
        (left, top), masks = self.corner, {}
        for label, outline in self.outlines.items():
            height, width = outline.mask.shape
            masks[label] = np.zeros(self.frame.image.size[::-1], bool)
            masks[label][top : top + height, left : left + width] = outline.mask
        return masks


def predict_files(
    learner: MeasureLearner,
    calibration: Json,
    source: Path,
    out: Path,
    options: PredictOptions,
    progress: Progress,
) -> Predictions:
    classes, familiarity = learner.classes, Familiarity(calibration)
    best: dict[str, Plane] = {}

    def outline(frames: Sequence[Frame]) -> list[list[Json]]:
        spacings = [frame.recording.spacing for frame in frames]
        images = [frame.seen for frame in frames]
        found, descriptors = learner.model.outlines(images, spacings, options.min_score)
        distances, results = familiarity.distances(descriptors).tolist(), []
        for frame, outlines, distance in zip(frames, found, distances, strict=True):
            kept = {classes[number]: one for number, one in outlines.items()}
            plane = Plane(frame, kept, distance)
            best[frame.name] = max(best.get(frame.name, plane), plane, key=Plane.rank)
            scores = ((label, round(one.score, 4)) for label, one in kept.items())
            results.append([{"frame": frame.number, "label": c, "score": s} for c, s in scores])
        return results

    remarks = Remarks()
    files = find_inputs(source, remarks)
    run = PredictionRun(
        classes,
        out,
        remarks,
        reports_all=False,
        reader_version=learner.model.options.reader_version,
    )
    writer = _Writer(run, out, classes, factors_of(calibration))
    rows, inputs, distances = [], [], {}
    for outcome in run.outcomes(files, outline, learner.model.images_at_once, progress):
        plane = best.pop(outcome.first.name)
        rows += writer.write(outcome, plane)
        inputs.append(_input_row(outcome, plane, classes))
        distances[plane.frame.name] = plane.distance
    in_pixels = [row["image"] for row in inputs if row["pixel_width_mm"] is None]
    header = columns(with_pixels=bool(in_pixels))
    rows = [dict.fromkeys(header) | row for row in rows]
    write_table(out / _TABLE, header, rows)
    write_table(out / _INPUTS, _INPUT_COLUMNS, inputs)
    write_bytes(out / _CLASSES, "".join(f"{name}\n" for name in classes).encode())
    _warn(rows, in_pixels, len(inputs), progress)
    with_result = {row["image"] for row in rows}
    return replace(
        run.predictions(out / _TABLE, rows),
        distances=distances,
        without_result=[row["image"] for row in inputs if row["image"] not in with_result],
        best_planes={r["image"]: r["best_plane"] for r in inputs if r["best_plane"] is not None},
    )


@dataclass(frozen=True)
class _Writer:
    run: PredictionRun
    out: Path
    classes: Sequence[str]
    factors: Mapping[str, Mapping[str, float]]

    def write(self, outcome: Outcome, plane: Plane) -> list[Json]:
        """Measure one input's best plane, write its files, and return its rows."""
        frame, spacing, structures = plane.frame, plane.frame.recording.spacing, []
        for label, outline in plane.outlines.items():
            measured = measure(outline.mask, spacing)
            # The intervals were fitted on familiar images, and would be false comfort for another.
            row = row_of(measured, spacing, {} if plane.unfamiliar else self.factors.get(label, {}))
            row |= {"image": frame.name, "frame": frame.number, "label": label}
            row |= {"score": round(outline.score, 4), "unfamiliar": plane.unfamiliar}
            structures.append((outline.mask, measured, row))
        masks, corner = plane.full_masks(), np.array(plane.corner, float)
        label_map = _label_map(masks, self.classes, frame.image.size)
        self.run.write_picture(self.out / _MASKS / name_with_ending(frame.name, ".png"), label_map)
        warning = " ".join([UNFAMILIAR] * plane.unfamiliar + [_NO_CALIBRATION] * (not spacing))
        picture = with_callipers(frame.masked, corner, structures, self.classes, spacing, warning)
        self.run.write_overlay(outcome, frame.number, picture)
        self._write_dicom(plane, masks, [(measured, row) for _, measured, row in structures])
        return [row for _, _, row in structures]

    def _write_dicom(
        self, plane: Plane, masks: Mapping[str, Mask], structures: Sequence[tuple[Measured, Json]]
    ) -> None:
        frame, run, unfamiliar = plane.frame, self.run, plane.unfamiliar
        if (header := frame.recording.header) is None:
            return
        from wardround.imaging.dicom.segmentation import write_segmentation

        results = []
        for measured, row in structures:
            callipers = {name: ends + plane.corner for name, ends in measured.callipers.items()}
            results.append(
                row | {"outline": measured.outline + plane.corner, "callipers": callipers}
            )
        run.write_report(frame, results, unfamiliar=unfamiliar)
        path = self.out / _SEGMENTATIONS / name_with_ending(frame.name, ".seg.dcm")
        with run.writing_dicom(frame.name, "segmentation"):
            by_frame, model = {frame.number: masks}, run.model_hash
            write_segmentation(path, header, by_frame, self.classes, model, unfamiliar=unfamiliar)


def _label_map(
    masks: Mapping[str, Mask], classes: Sequence[str], size: tuple[int, int]
) -> Image.Image:
    """Number the classes from 1. Where two overlap, the smaller structure is on top."""
    numbers = np.zeros(size[::-1], np.min_scalar_type(len(classes)))
    for label in sorted(masks, key=lambda label: -np.count_nonzero(masks[label])):
        numbers[masks[label]] = classes.index(label) + 1
    return Image.fromarray(numbers)


def _input_row(outcome: Outcome, plane: Plane, classes: Sequence[str]) -> Json:
    frames, spacing = len(outcome.by_frame), plane.frame.recording.spacing or (None, None)
    cells = (
        plane.frame.name,
        frames,
        plane.frame.number if plane.outlines and frames > 1 else None,
        "; ".join(name for name in classes if name not in plane.outlines),
        *spacing,
    )
    return dict(zip(_INPUT_COLUMNS, cells, strict=True))


def _warn(rows: Sequence[Json], in_pixels: list[str], inputs: int, progress: Progress) -> None:
    cut = [row["image"] for row in rows if row["leaves_frame"]]
    split = [row["image"] for row in rows if row["pieces"] > 1]
    for text, images in (
        ("In pixels, as neither the file nor a cases.csv with pixel_mm gives a scale", in_pixels),
        ("A structure leaves the frame, so its length and area are too small", cut),
        ("A structure is in several pieces, and its lengths are those of the largest", split),
    ):
        if names := list(dict.fromkeys(images)):
            progress.warn(f"{text} ({len(names)} of {inputs} inputs): {some_of(names)}.")
