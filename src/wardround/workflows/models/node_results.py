"""Predict for a scan that a DICOM node has received, and prepare the files that go back."""

import errno
import re
import tempfile
import traceback
from contextlib import suppress
from pathlib import Path

import numpy as np
import pydicom
from PIL import Image
from pydicom import Dataset, FileMetaDataset, uid

from wardround.core.errors import DiskFullError, InputError, raise_problems
from wardround.core.familiarity import UNFAMILIAR, is_unfamiliar
from wardround.core.progress import Silent
from wardround.core.task import Predictions
from wardround.imaging.dicom.secondary_capture import write_captures
from wardround.imaging.dicom.writing import UnfitHeaderError, item, long_string, write_dicom
from wardround.imaging.images import OVERLAY_SUFFIX
from wardround.node.model_process import Answer, Request
from wardround.workflows.models.predictor import Predictor

_FOREIGN = "its modality is not the usual one, and the model does not know such images"


def answer(model: Predictor, request: Request) -> Answer:
    """Never raises. No reason holds the patient's name or id, since the node logs it."""
    header = Dataset()
    with suppress(Exception):  # `predict` says what is wrong with the file
        header = pydicom.dcmread(min(request.source.iterdir()), stop_before_pixels=True)
    try:
        return _answer(model, request, header)
    except InputError as error:
        reason = error.problems[0].replace(f"{request.source.parents[1]}/", "")
        return Answer(outcome="failed", reason=_without_patient(reason, header))
    except Exception as error:
        if isinstance(error, DiskFullError) or getattr(error, "errno", None) == errno.ENOSPC:
            return Answer(outcome="disk full")
        # Its message might quote the header.
        place = traceback.extract_tb(error.__traceback__)[-1]
        reason = f"{type(error).__name__} in {Path(place.filename).name}, line {place.lineno}"
        return Answer(outcome="crashed", reason=reason)


def _answer(model: Predictor, request: Request, header: Dataset) -> Answer:
    out = request.out
    done = model.predict(request.source, out, progress=Silent())
    raise_problems(done.problems)
    if request.only_if_familiar and not _is_known_to_be_familiar(done):
        return Answer(outcome="passed over", reason=_FOREIGN)
    unfamiliar = bool(done.unfamiliar)
    remarks = [UNFAMILIAR] * unfamiliar + ["Nothing was found."] * bool(done.without_result)
    try:
        images = map(Image.open, sorted(out.rglob(f"*{OVERLAY_SUFFIX}"), key=_viewing_order))
        write_captures(out / "captures", header, images, model.sha256, unfamiliar=unfamiliar)
    except UnfitHeaderError:
        remarks.append("Its header is not valid, so some results cannot be DICOM.")
    files = {}
    for path in sorted(out.rglob("*.dcm")):
        kind = pydicom.filereader.read_file_meta_info(path).MediaStorageSOPClassUID
        if kind == uid.CTImageStorage and (unfamiliar or request.version > 1):
            _mark_slice(path, request.version, unfamiliar=unfamiliar)
        files[path.relative_to(out).as_posix()] = str(kind)
    return Answer(outcome="done", reason=" ".join(remarks), files=files)


def _viewing_order(picture: Path) -> tuple[bool, int, Path]:
    """Put the results before other pictures, and a clip's frame 9 before its frame 10."""
    return picture.parent.name != "overlays", len(picture.name), picture


def _is_known_to_be_familiar(done: Predictions) -> bool:
    return any(not np.isnan(one) and not is_unfamiliar(one) for one in done.distances.values())


def _mark_slice(path: Path, version: int, *, unfamiliar: bool) -> None:
    """Say it in the Series Description, which is all that a list of series shows."""
    image = pydicom.dcmread(path)
    if unfamiliar:
        image.SeriesDescription = "Synthetic CT, unlike the training data, research only"
    if version > 1:
        image.SeriesDescription = long_string(f"{image.SeriesDescription}, version {version}")
    write_dicom(path, image)


def _without_patient(text: str, header: Dataset) -> str:
    """A library's error may quote the header."""
    name, number = (str(header.get(keyword) or "") for keyword in ("PatientName", "PatientID"))
    for word in filter(None, (number.strip(), *re.split(r"[\s^=]", name))):
        text = re.sub(rf"(?<![^\W_]){re.escape(word)}(?![^\W_])", "...", text)
    return text


def warm_up(model: Predictor) -> None:
    """Answer a made-up image, so that the first real one does not wait for imports and caches."""
    if model.task.reads_volumes:
        return
    image = item(
        SOPClassUID=uid.UltrasoundImageStorage,
        StudyInstanceUID=uid.generate_uid(),
        SeriesInstanceUID=uid.generate_uid(),
        Modality="US",
    )
    image.file_meta = FileMetaDataset()
    image.set_pixel_data(np.zeros((48, 64), np.uint8), "MONOCHROME2", 8)
    with suppress(OSError), tempfile.TemporaryDirectory(prefix="wardround-") as name:
        write_dicom(Path(name, "scan/blank.dcm"), image)
        answer(model, Request(source=Path(name, "scan"), out=Path(name, "out")))
