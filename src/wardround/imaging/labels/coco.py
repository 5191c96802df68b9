"""Read COCO JSON labels, from one file or from one for each split."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from wardround.core.cases.splits import SPLIT_WORDS
from wardround.core.errors import InputError, Remarks, some_of
from wardround.core.files import read_json, read_text
from wardround.core.task import Box, Split
from wardround.imaging.images import Files, NameIndex
from wardround.imaging.labels.annotations import check_class_names, check_frame
from wardround.imaging.labels.boxes import Boxes, TooManyBoxesError, seen_box
from wardround.imaging.scans import Scan
from wardround.imaging.split_folders import split_in_path

# COCO's own largest file has 860,000.
MAX_BOXES_IN_FILE = 1_000_000


class _Entry(BaseModel):
    # Tools write ids as numbers or as text, and one file may have both.
    model_config = ConfigDict(
        coerce_numbers_to_str=True, allow_inf_nan=False, str_strip_whitespace=True
    )


class _Image(_Entry):
    id: str
    file_name: str
    width: float | None = None
    height: float | None = None
    frame: int | None = Field(None, ge=0)


class _Category(_Entry):
    id: str
    name: str
    supercategory: str | None = None


class _Annotation(_Entry):
    image_id: str
    category_id: str
    bbox: list[float] = Field(min_length=4, max_length=4)


class CocoFile(_Entry):
    images: list[_Image]
    #: Each annotation is validated when it is used, so that one fault does not hide the others.
    annotations: list[dict[str, Any]]
    categories: list[_Category]

    def class_names(self) -> list[str]:
        """Return the categories' names, without the unused parent category that Roboflow adds."""
        used = {str(annotation.get("category_id")) for annotation in self.annotations}
        parents = {c.supercategory for c in self.categories if c.supercategory != c.name}
        return [c.name for c in self.categories if c.id in used or c.name not in parents]


def find_coco(files: Files) -> list[str]:
    """The JSON files, at the top or one folder down, that hold COCO labels."""
    found = []
    for name in files:
        if name.lower().endswith(".json") and name.count("/") <= 1:
            text = read_text(files[name])
            # A file without these keys belongs to another program, and may even be invalid JSON.
            if '"annotations"' in text and '"images"' in text:
                found.append(name)
    return found


def read_coco(
    files: Files,
    documents: Sequence[str],
    images: Files,
    scans: Mapping[str, Scan],
    remarks: Remarks,
) -> Boxes:
    """Read the COCO files named in `documents`. `scans` has the images that could be read."""
    found, index = Boxes(), NameIndex(images)
    for name in documents:
        with remarks.problems.gathered():
            document = _read_document(files[name])
            classes = list(dict.fromkeys([*found.classes, *document.class_names()]))
            check_class_names(classes, files[name])
            found.classes = classes
            frames: dict[str, tuple[Scan, int] | None] = {}
            for image in document.images:
                frames[image.id] = None
                try:
                    if scan := scans.get(_file_of(image, name, images, index)):
                        frames[image.id] = scan, _add_frame(image, scan, name, found)
                except ValueError as error:
                    remarks.problems.append(f"{files[name]}, image '{image.file_name}': {error}.")
            labels = {category.id: category.name for category in document.categories}
            for number, raw in enumerate(document.annotations, 1):
                try:
                    _add_box(_Annotation.model_validate(raw), labels, frames, found)
                except TooManyBoxesError as error:  # each further box would say the same
                    raise InputError(f"{files[name]}, annotation {number}: {error}.") from error
                except ValueError as error:
                    fault = _faults(error)[0] if isinstance(error, ValidationError) else error
                    remarks.problems.append(f"{files[name]}, annotation {number}: {fault}.")
    missing = found.missing(scans.values())
    remarks.count(missing, "Images that are in no JSON file, and are left out")
    return found


def _read_document(path: Path) -> CocoFile:
    # Count in the raw text, since a parsed file takes ten times its size in memory.
    if read_text(path).count('"image_id"') > MAX_BOXES_IN_FILE:
        raise InputError(
            f"{path} is past the limit of {MAX_BOXES_IN_FILE:,} boxes. Divide it into parts."
        )
    try:
        document = CocoFile.model_validate(read_json(path))
    except ValidationError as error:
        raise InputError(*(f"{path}: {fault}." for fault in _faults(error))) from error
    for kind, entries in (("images", document.images), ("categories", document.categories)):
        if len({entry.id for entry in entries}) < len(entries):
            raise InputError(f"{path} gives two {kind} the same id. Export it again.")
    return document


def _faults(error: ValidationError) -> list[str]:
    return [f"{'.'.join(map(str, f['loc'])) or 'the file'}: {f['msg']}" for f in error.errors()]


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


def _add_frame(image: _Image, scan: Scan, document: str, found: Boxes) -> int:
    width, height, frame = scan.shape.width, scan.shape.height, image.frame or 0
    if (image.width or width, image.height or height) != (width, height):
        raise ValueError(
            f"it was labelled at {image.width or 0:g} x {image.height or 0:g} pixels, but is "
            f"displayed at {width} x {height}; use the image that was labelled"
        )
    if scan.is_clip and image.frame is None:
        raise ValueError('it is a clip; give each entry a "frame", counting from 0')
    check_frame(frame, scan.shape)
    if (scan.name, frame) in found.frames:
        raise ValueError("it is listed twice, here or in another JSON file; keep one")
    found.add(scan.name, frame)
    split = _split_of_file(document)
    if split and found.splits.setdefault(scan.name, split) != split:
        raise ValueError(
            f"the clip has frames in {found.splits[scan.name]} and in {split}; keep them in one"
        )
    return frame


def _add_box(
    annotation: _Annotation,
    labels: Mapping[str, str],
    frames: Mapping[str, tuple[Scan, int] | None],
    found: Boxes,
) -> None:
    if annotation.image_id not in frames:
        raise ValueError(f"no image has the id {annotation.image_id}; add it, or remove the box")
    if annotation.category_id not in labels:
        raise ValueError(f"no category has the id {annotation.category_id}; add it to categories")
    x, y, width, height = annotation.bbox
    if width > 0 and height > 0 and max(annotation.bbox) <= 1:
        raise ValueError("bbox holds fractions, where COCO has pixels: x, y, width, height")
    if owner := frames[annotation.image_id]:  # None if the image's own fault was already reported
        scan, frame = owner
        sides = (scan.shape.width, scan.shape.height) * 2
        edges = zip((x, y, x + width, y + height), sides, strict=True)
        box = Box(labels[annotation.category_id], *(edge / side for edge, side in edges))
        found.add(scan.name, frame, [seen_box(box, scan.shape)])
