"""Read COCO JSON labels, from one file or from one for each split."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Annotated, Any

import numpy as np
from faster_coco_eval.core import mask as run_lengths
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from wardround.core.cases.splits import SPLIT_WORDS
from wardround.core.errors import InputError, some_of
from wardround.core.files import read_json, read_text
from wardround.core.task import Box, Split
from wardround.imaging.formats.recording import FIRST_READER
from wardround.imaging.images import Files
from wardround.imaging.labels.annotations import (
    Annotations,
    SiteFiles,
    Size,
    TooManyError,
    check_class_names,
    check_frame,
    check_size,
    faults_of,
    find_documents,
)
from wardround.imaging.labels.drawings import (
    Bitmap,
    Drawing,
    Polygons,
    bounds_of,
    rectangle,
    rotated,
)
from wardround.imaging.labels.marks import number_in
from wardround.imaging.name_index import NameIndex
from wardround.imaging.scans import Scan, Shape
from wardround.imaging.split_folders import split_in_path

# COCO's own largest file has 860,000.
MAX_BOXES_IN_FILE = 1_000_000


def _whole(value: Any) -> Any:
    """An id that has been through pandas is often 1.0 in one list, and 1 in another."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


_Id = Annotated[str, BeforeValidator(_whole)]


class _Entry(BaseModel):
    # Tools write ids as numbers or as text, and one file may have both.
    model_config = ConfigDict(
        coerce_numbers_to_str=True, allow_inf_nan=False, str_strip_whitespace=True
    )


class _Image(_Entry):
    id: _Id
    file_name: str
    width: float | None = None
    height: float | None = None
    frame: int | None = Field(None, ge=0)


class _Category(_Entry):
    id: _Id
    name: str
    supercategory: str | None = None


class _Annotation(_Entry):
    image_id: _Id
    category_id: _Id
    bbox: Annotated[list[float], Field(min_length=4, max_length=4)] | None = None
    #: CVAT gives a rotated box unrotated, and its angle here.
    attributes: Any = None
    #: It is validated only if it is used.
    segmentation: Any = None

    @field_validator("bbox", mode="before")
    @classmethod
    def _without_placeholder(cls, bbox: Any) -> Any:
        return None if bbox in ([], [0, 0, 0, 0]) else bbox

    @property
    def rotation(self) -> float:
        if isinstance(self.segmentation, dict):  # a mask and its bounds are rotated already
            return 0
        degrees = self.attributes.get("rotation") if isinstance(self.attributes, dict) else None
        return number_in(str(degrees or 0), "rotation")


class _RunLengths(_Entry):
    size: tuple[int, int]
    counts: str | list[int]


class _Polygons(_Entry):
    segmentation: list[list[float]]


class CocoFile(_Entry):
    images: list[_Image]
    #: Each annotation is validated when it is used, so that one fault does not hide the others.
    annotations: list[dict[str, Any]]
    categories: list[_Category]

    def class_names(self) -> list[str]:
        """Return the categories' names, without the unused parent category that Roboflow adds."""
        used = {str(_whole(annotation.get("category_id"))) for annotation in self.annotations}
        parents = {c.supercategory for c in self.categories if c.supercategory != c.name}
        return [c.name for c in self.categories if c.id in used or c.name not in parents]


def find_coco(files: Files, *, near_top: bool) -> list[str]:
    """The JSON files that hold COCO labels. `near_top` means at most one folder down."""

    def is_coco(text: str) -> bool:
        # A file without these keys belongs to another program, and may even be invalid JSON.
        return '"annotations"' in text and '"images"' in text and not text.lstrip().startswith("[")

    return find_documents(files, ".json", is_coco, max_depth=1 if near_top else None)


def read_coco(given: SiteFiles, documents: Sequence[str], found: Annotations[Any]) -> None:
    """Read the COCO files named in `documents`."""
    files, images, scans, remarks = given.files, given.images, given.scans, given.remarks
    index = NameIndex(images)
    for name in documents:
        with remarks.problems.gathered():
            document = _read_document(files[name])
            classes = list(dict.fromkeys([*found.classes, *document.class_names()]))
            check_class_names(classes, files[name])
            found.classes = classes
            frames: dict[str, tuple[Scan, int, Size] | None] = {}
            for image in document.images:
                frames[image.id] = None
                try:
                    if scan := scans.get(_file_of(image, name, images, index)):
                        size = check_size(image.width, image.height, scan.shape)
                        frames[image.id] = scan, _add_frame(image, scan, name, found), size
                except ValueError as error:
                    remarks.problems.append(f"{files[name]}, image '{image.file_name}': {error}.")
            labels = {category.id: category.name for category in document.categories}
            for number, raw in enumerate(document.annotations, 1):
                try:
                    if given.reader_version == FIRST_READER:
                        raw.pop("attributes", None)
                    _add_drawing(_Annotation.model_validate(raw), labels, frames, found)
                except TooManyError as error:  # each further box would say the same
                    raise InputError(f"{files[name]}, annotation {number}: {error}.") from error
                except ValueError as error:
                    fault = faults_of(error)[0] if isinstance(error, ValidationError) else error
                    remarks.problems.append(f"{files[name]}, annotation {number}: {fault}.")
    missing = found.missing(scans.values())
    remarks.count(missing, "Images that are in no JSON file, and are left out")


def _read_document(path: Path) -> CocoFile:
    # Count in the raw text, since a parsed file takes ten times its size in memory.
    if read_text(path).count('"image_id"') > MAX_BOXES_IN_FILE:
        raise InputError(
            f"{path} is past the limit of {MAX_BOXES_IN_FILE:,} boxes. Divide it into parts."
        )
    try:
        document = CocoFile.model_validate(read_json(path))
    except ValidationError as error:
        raise InputError(*(f"{path}: {fault}." for fault in faults_of(error))) from error
    for kind, entries in (("images", document.images), ("categories", document.categories)):
        if len({entry.id for entry in entries}) < len(entries):
            raise InputError(f"{path} gives two {kind} the same id. Export it again.")
    return document


def _split_of_file(name: str) -> Split | None:
    words = re.findall(r"[a-z]+", PurePosixPath(name).stem.lower())
    named = {SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS}
    return named.pop() if len(named) == 1 else split_in_path(name)


def _file_of(image: _Image, document: str, images: Files, index: NameIndex) -> str:
    beside = posixpath.normpath(posixpath.join(posixpath.dirname(document), image.file_name))
    matches = [beside] if beside in images else index.matches_loosely(image.file_name)
    if len(matches) > 1:
        matches = [m for m in matches if split_in_path(m) == _split_of_file(document)] or matches
    if not matches:
        raise ValueError("there is no such file; mend the name, or remove the entry")
    if len(matches) > 1:
        raise ValueError(f"it could be {some_of(matches)}; give its folder too")
    return matches[0]


def _add_frame(image: _Image, scan: Scan, document: str, found: Annotations[Any]) -> int:
    frame = image.frame or 0
    if scan.is_clip and image.frame is None:
        raise ValueError('it is a clip; give each entry a "frame", counting from 0')
    check_frame(frame, scan.shape)
    if (scan.name, frame) in found.frames:
        raise ValueError("it is listed twice, here or in another JSON file; keep one")
    found.begin(scan.name, frame)
    split = _split_of_file(document)
    if split and found.splits.setdefault(scan.name, split) != split:
        raise ValueError(
            f"the clip has frames in {found.splits[scan.name]} and in {split}; keep them in one"
        )
    return frame


def _add_drawing(
    annotation: _Annotation,
    labels: Mapping[str, str],
    frames: Mapping[str, tuple[Scan, int, Size] | None],
    found: Annotations[Any],
) -> None:
    if annotation.image_id not in frames:
        raise ValueError(f"no image has the id {annotation.image_id}; add it, or remove the box")
    if annotation.category_id not in labels:
        raise ValueError(f"no category has the id {annotation.category_id}; add it to categories")
    if owner := frames[annotation.image_id]:  # None if the image's own fault was already reported
        (scan, frame, size), label = owner, labels[annotation.category_id]
        if annotation.segmentation and (found.needs_masks or not annotation.bbox):
            drawing = _outline(annotation.segmentation, label, scan.shape, size)
        else:
            drawing = _box(annotation.bbox, annotation.rotation, label, size)
        found.add(scan.name, frame, scan.shape, drawing)


def _box(bbox: list[float] | None, degrees: float, label: str, size: Size) -> Box:
    if bbox is None:
        raise ValueError("it has neither bbox nor segmentation; draw it again, or remove it")
    x, y, width, height = bbox
    if width > 0 and height > 0 and max(bbox) <= 1:
        raise ValueError("bbox holds fractions, where COCO has pixels: x, y, width, height")
    if degrees and width > 0 and height > 0:
        corners = rotated(rectangle(x, y, x + width, y + height), degrees)
        return bounds_of(Polygons(label, [corners / size]))
    edges = zip((x, y, x + width, y + height), size * 2, strict=True)
    return Box(label, *(edge / side for edge, side in edges))


def _outline(raw: Any, label: str, shape: Shape, size: Size) -> Drawing:
    if isinstance(raw, dict):
        runs = _RunLengths.model_validate(raw)
        width, height = check_size(runs.size[1], runs.size[0], shape)
        encoded: Any = {"size": [height, width], "counts": runs.counts}
        try:
            if isinstance(runs.counts, list):
                encoded = run_lengths.frPyObjects(encoded, height, width)
            return Bitmap(label, run_lengths.decode(encoded).astype(np.bool_))
        except (ValueError, RuntimeError) as error:
            raise ValueError(
                "the run lengths do not add up to the image; export it again"
            ) from error
    # Some tools leave out the outer list if there is one polygon.
    is_flat = isinstance(raw, list) and not isinstance(raw[0], list)
    parts = _Polygons(segmentation=[raw] if is_flat else raw).segmentation
    if any(len(part) % 2 for part in parts) or max(map(len, parts)) < 6:
        raise ValueError("a polygon needs x and y for each of 3 or more corners")
    if all(0 <= value <= 1 for part in parts for value in part):
        raise ValueError("segmentation holds fractions, where COCO has pixels")
    return Polygons(label, [np.reshape(part, (-1, 2)) / size for part in parts if part])
