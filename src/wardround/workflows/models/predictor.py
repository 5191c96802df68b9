"""A model that stays in memory, and predicts one input after another."""

import math
import tempfile
import threading
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from numpy.typing import ArrayLike

from wardround.core.errors import InputError, raise_problems, some_of
from wardround.core.familiarity import is_unfamiliar
from wardround.core.files import write_json
from wardround.core.progress import Progress, Silent
from wardround.core.results_folder import Footprint, claim_results
from wardround.core.study.reading import parse_section
from wardround.core.task import Predictions
from wardround.core.task_abilities import PredictingTask, TaskWithFootprint
from wardround.imaging.images import list_files
from wardround.workflows import StrPath
from wardround.workflows.models.arrays import ArrayResult, result_of, write_image, write_volume
from wardround.workflows.models.model_folder import LoadedModel

_FLAGS = "familiarity.json"


class Predictor:
    """What `wardround.load` returns. Calls from several threads take turns."""

    def __init__(self, loaded: LoadedModel) -> None:
        if not isinstance(task := loaded.task, PredictingTask):
            raise task.lacks("predict", "predict")
        self._loaded, self._predict, self._turn = loaded, task.predict, threading.Lock()
        self.task = loaded.task
        #: The hash of the model's tensors, which its DICOM output carries too.
        self.sha256 = loaded.record.sha256

    def predict(
        self, input: StrPath, out: StrPath, *, progress: Progress | None = None, **options: Any
    ) -> Predictions:
        """Run the model on a file or a folder, exactly as `wardround.predict` does."""
        source, out = checked_paths(input, out)
        keys = {key: value for key, value in options.items() if value is not None}
        chosen = parse_section(self.task.predict_options, keys)
        loaded, progress = self._loaded, progress or Progress()
        if isinstance(self.task, TaskWithFootprint):
            footprint = self.task.footprint(source)
        else:
            footprint = _all_files(source, out)
        footprint = replace(footprint, writes=[*footprint.writes, _FLAGS])
        claim = claim_results(out, "predict", self.sha256, footprint)
        with self._turn, claim as failed, torch.no_grad():
            done = self._predict(loaded.learner, loaded.calibration, source, out, chosen, progress)
            failed.update(done.failed)
            if empty := done.without_result:
                progress.warn(
                    f"No result: nothing was found in {len(empty)} of {done.inputs} inputs: "
                    f"{some_of(empty)}. That does not show that a structure is absent."
                )
            if done.distances:
                _flag_unfamiliar(done, out / _FLAGS, progress)
        return done

    def predict_array(
        self,
        array: ArrayLike,
        spacing_mm: float | Sequence[float] | None = None,
        *,
        report: str = "",
        **options: Any,
    ) -> ArrayResult:
        """Run the model on one image, clip or volume, as on a file of the same values.

        An image is (rows, columns), and a clip (frames, rows, columns). Either may have a last
        axis of RGB. Floats from 0 to 1 stand for 0 to 255. A volume is in HU, and its axes run to
        the head, the back and the patient's left.

        `spacing_mm` is one number, or one for each spatial axis in the array's order. A volume
        needs it. `report` is the image's report, and `options` are the task's. Raises InputError
        for an array that the model cannot read.

            found = wardround.load("run/model").predict_array(pixels, spacing_mm=0.2)
        """
        # Going through files leaves one way to a result, so arrays and files cannot disagree.
        with tempfile.TemporaryDirectory(prefix="wardround-") as name:
            inputs, out = Path(name, "input"), Path(name, "out")
            inputs.mkdir()
            if self.task.reads_volumes:
                write_volume(inputs, array, spacing_mm)
            else:
                write_image(inputs, array, spacing_mm, report)
            done = self.predict(inputs, out, progress=Silent(), **options)
            raise_problems([problem.replace(f"{inputs}/", "") for problem in done.problems])
            return result_of(done, out)


def checked_paths(input: StrPath, out: StrPath) -> tuple[Path, Path]:
    source, out = Path(input), Path(out)
    if not source.exists():
        raise InputError(f"{source} does not exist.")
    if source.resolve() == out.resolve():
        raise InputError(f"--out is the input itself, {source}. Give the results their own folder.")
    return source, out


def _all_files(source: Path, out: Path) -> Footprint:
    if not source.is_dir():
        return Footprint({source.name: [source]})
    results = out.resolve()
    files = list_files(source).items()
    return Footprint({n: [path] for n, path in files if not path.resolve().is_relative_to(results)})


def _flag_unfamiliar(done: Predictions, file: Path, progress: Progress) -> None:
    rows = [
        {"input": name, "unfamiliar": None, "distance": None}
        if math.isnan(distance)
        else {"input": name, "unfamiliar": is_unfamiliar(distance), "distance": round(distance, 2)}
        for name, distance in done.distances.items()
    ]
    write_json(file, rows, private=True)
    if any(row["distance"] is None for row in rows):
        progress.warn(
            "This model cannot tell an input that is unlike its training data: validation "
            "patients were too few, or privacy.epsilon withheld them."
        )
    if flagged := done.unfamiliar:
        progress.warn(
            f"Unlike the training data, so do not rely on their results ({len(flagged)} of "
            f"{len(rows)} inputs): {some_of(flagged)}. See {file}."
        )
