"""Run a trained model over new images and clips, and write overlays and DICOM reports."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, groupby
from pathlib import Path
from statistics import median

import torch
from PIL import Image

from wardround.core.errors import InputError, Remarks
from wardround.core.familiarity import UNFAMILIAR, is_unfamiliar
from wardround.core.files import failing_alone, make_folder, name_with_ending, write_json
from wardround.core.progress import Advance, Progress
from wardround.core.results_folder import predicting_model
from wardround.core.task import Box, Json, Predictions
from wardround.imaging.drawing import LegendLine, colour_of, with_boxes, with_legend, write_png
from wardround.imaging.formats.recording import LATEST_READER, Recording
from wardround.imaging.frames import STALE_REGION, open_recording
from wardround.imaging.images import OVERLAY_SUFFIX, REPORT_SUFFIX
from wardround.imaging.prediction_inputs import Inputs

# A batch also ends at this many pixels, since its frames are held at full size for the overlays.
_BATCH_PIXELS = 64_000_000
_BEST_FRAMES, _OVERLAYS, _REPORTS = "best_frames.json", "overlays", "reports"
#: The files and folders that a `PredictionRun` writes in its output folder.
RUN_WRITES = (_BEST_FRAMES, _OVERLAYS, _REPORTS)


@dataclass(frozen=True)
class Frame:
    name: str
    recording: Recording
    number: int
    image: Image.Image

    @property
    def seen(self) -> Image.Image:
        return self.recording.seen(self.image)

    @property
    def masked(self) -> Image.Image:
        """The whole frame, blacked out around the ultrasound region to hide burned-in names."""
        picture = Image.new("L", self.image.size)
        picture.paste(self.seen, self.recording.region)
        return picture


#: Returns a list of results for each frame. A result has a "frame", a "label" and a "score", and
#: may have a "box" or an "answer".
Model = Callable[[Sequence[Frame]], Sequence[list[Json]]]


@dataclass
class Outcome:
    """The results of one file."""

    first: Frame
    by_frame: list[list[Json]] = field(default_factory=list)
    #: Each label's highest-scoring result and its frame. Other frames are dropped to save memory.
    best: dict[str, tuple[Json, Frame]] = field(default_factory=dict)

    #: The frame with boxes of the most labels and, among those, the highest scores.
    best_plane: Frame | None = None

    def add(self, frame: Frame, results: list[Json]) -> None:
        to_beat = self.by_frame[self.best_plane.number] if self.best_plane else []
        if _completeness(results) > _completeness(to_beat):
            self.best_plane = frame
        self.by_frame.append(results)
        for result in results:
            best = self.best.get(result["label"])
            if best is None or result["score"] > best[0]["score"]:
                self.best[result["label"]] = (result, frame)


def _completeness(results: Sequence[Json]) -> tuple[int, float]:
    """Count the labels that have a box, and add up the best score of each."""
    by_score = sorted((result for result in results if "box" in result), key=lambda r: r["score"])
    best = {result["label"]: result["score"] for result in by_score}
    return len(best), sum(best.values())


class PredictionRun:
    """Runs a model over files in batches. If one file fails, the others still get results."""

    def __init__(
        self,
        labels: Sequence[str],
        out: Path,
        remarks: Remarks,
        *,
        reports_all: bool = True,
        reader_version: int = LATEST_READER,
    ) -> None:
        """Unless it `reports_all` results of a DICOM file, the task calls `write_report`."""
        self._best_frames: list[Json] = []
        self._files_done, self._reader_version = 0, reader_version
        self._frame_distances: dict[str, list[float]] = defaultdict(list)
        self._distances: dict[str, float] = {}
        self._labels, self._out, self._remarks = labels, make_folder(out, private=True), remarks
        self.model_hash, self._reports_all = predicting_model(out), reports_all
        self._failed: set[str] = set()
        self._names_by_remark: dict[str, list[str]] = defaultdict(list)
        self._writers = ThreadPoolExecutor(torch.get_num_threads())
        self._writing: list[Future[None]] = []

    def outcomes(
        self, files: Mapping[str, Path], model: Model, batch_size: int, progress: Progress
    ) -> Iterator[Outcome]:
        """Yield the outcome of each file that could be read to its end.

        If `files` come from `find_inputs`, their recordings have the table's pixel sizes.
        """

        def results_of(batch: Sequence[Frame]) -> Iterator[tuple[Frame, list[Json]]]:
            self._finish_writing()  # the model needs all cores
            return zip(batch, model(batch), strict=True)

        with progress.bar("Predicting", len(files)) as advance:
            batches = _batches(self._frames(files, advance), batch_size)
            pairs = chain.from_iterable(map(results_of, batches))
            for name, file_pairs in groupby(pairs, key=lambda pair: pair[0].name):
                outcome = None
                for frame, results in file_pairs:
                    outcome = outcome or Outcome(frame)
                    outcome.add(frame, results)
                if outcome and name not in self._failed:
                    self._record(outcome)
                    yield outcome
        self._finish_writing()
        for remark, names in self._names_by_remark.items():
            self._remarks.count(names, remark)
        for note in self._remarks.notes:
            progress.warn(note)
        write_json(self._out / _BEST_FRAMES, self._best_frames, private=True)

    def note_distances(self, frames: Sequence[Frame], distances: Sequence[float]) -> None:
        """Record each frame's distance from the training data. The model calls this."""
        for frame, distance in zip(frames, distances, strict=True):
            self._frame_distances[frame.name].append(distance)

    def predictions(self, file: Path, results: list[Json]) -> Predictions:
        self._finish_writing()
        return Predictions(
            file,
            self._files_done,
            results,
            self._remarks.problems,
            self._best_frames,
            self._distances,
            self._failed,
        )

    def write_overlays(self, outcome: Outcome, notes: Sequence[str] = ()) -> None:
        """Draw the results on the image, or on a clip's best frames. `notes` are by frame."""
        best = [*(frame for _, frame in outcome.best.values()), outcome.best_plane]
        frames = {frame.number: frame for frame in best if frame} or {0: outcome.first}
        for number, frame in frames.items():
            results = outcome.by_frame[number]
            legend = [_legend_line(result, self._labels) for result in results]
            boxes = [_as_fractions(result, frame.image) for result in results if "box" in result]
            warning = UNFAMILIAR if self._is_unfamiliar(frame.name) else ""
            warning = " ".join([warning, *notes[number : number + 1]]).strip()
            stroke = max(1, max(frame.image.size) // 450)
            picture = with_boxes(frame.masked, boxes, self._labels, stroke)
            self.write_overlay(outcome, number, with_legend(picture, legend, warning))

    def write_overlay(self, outcome: Outcome, frame: int, picture: Image.Image) -> None:
        part = f".frame-{frame}" if len(outcome.by_frame) > 1 else ""
        name = name_with_ending(outcome.first.name, part + OVERLAY_SUFFIX)
        self.write_picture(self._out / _OVERLAYS / name, picture)

    def write_picture(self, path: Path, picture: Image.Image) -> None:
        # Compressing a PNG takes as long as running the model, so use all cores for it.
        self._writing.append(self._writers.submit(write_png, path, picture))

    def write_report(self, frame: Frame, results: Sequence[Json], *, unfamiliar: bool) -> None:
        """Write a structured report, if the frame is from a DICOM file."""
        if (header := frame.recording.header) is not None:
            from wardround.imaging.dicom.structured_report import in_stored_pixels, write_report

            path = self._out / _REPORTS / name_with_ending(frame.name, REPORT_SUFFIX)
            with self.writing_dicom(frame.name, "structured report"):
                stored = [in_stored_pixels(r, frame.recording.stretch) for r in results]
                write_report(path, header, stored, self.model_hash, unfamiliar=unfamiliar)

    @contextmanager
    def writing_dicom(self, name: str, kind: str) -> Iterator[None]:
        """If the input's header allows no object of this `kind`, say so once for all such files."""
        from wardround.imaging.dicom.writing import UnfitHeaderError

        with failing_alone(self._remarks.problems):
            try:
                yield
            except UnfitHeaderError as reason:
                remark = f"DICOM files that get no {kind}, as they have {reason}"
                self._names_by_remark[remark].append(name)

    def _finish_writing(self) -> None:
        while self._writing:
            with failing_alone(self._remarks.problems):
                self._writing.pop().result()

    def _is_unfamiliar(self, name: str) -> bool:
        return bool(is_unfamiliar(self._distances.get(name, 0)))

    def _frames(self, files: Mapping[str, Path], advance: Advance) -> Iterator[Frame]:
        for name, path in files.items():
            try:
                recording = open_recording(path, self._reader_version)
                if isinstance(files, Inputs):
                    recording = files.calibrated(name, recording)
                for number, image in enumerate(recording.frames()):
                    yield Frame(name, recording, number, image)
            except InputError as error:
                self._remarks.problems.append(str(error))
                self._failed.add(name)
            advance(1)

    def _record(self, outcome: Outcome) -> None:
        name, recording, reported = outcome.first.name, outcome.first.recording, outcome.by_frame[0]
        self._files_done += 1
        if name in self._frame_distances:  # the median, as a clip may begin with a blank frame
            self._distances[name] = median(self._frame_distances.pop(name))
        if len(outcome.by_frame) > 1:
            reported = [result for result, _ in outcome.best.values()]
            for label in self._labels:
                best = outcome.best[label][0] if label in outcome.best else {}
                self._best_frames.append(
                    {"file": name, "label": label} | {k: best.get(k) for k in ("frame", "score")}
                )
        if recording.region_is_stale:
            self._names_by_remark[STALE_REGION].append(name)
        if self._reports_all:
            self.write_report(outcome.first, reported, unfamiliar=self._is_unfamiliar(name))


def _batches(frames: Iterator[Frame], size: int) -> Iterator[list[Frame]]:
    batch: list[Frame] = []
    for frame in frames:
        batch.append(frame)
        pixels = sum(held.image.width * held.image.height for held in batch)
        if len(batch) == size or pixels >= _BATCH_PIXELS:
            yield batch
            batch = []
    if batch:
        yield batch


def _legend_line(result: Json, labels: Sequence[str]) -> LegendLine:
    answer = f"{result['answer']}: " if "answer" in result else ""
    colour = colour_of(result["label"], labels) if "box" in result else "silver"
    return f"{result['score']:.2f}  {answer}{result['label']}", colour


def _as_fractions(result: Json, image: Image.Image) -> Box:
    edges = zip(result["box"], image.size * 2, strict=True)
    return Box(result["label"], *(edge / side for edge, side in edges))
