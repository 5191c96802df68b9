"""Read COCO JSON labels, from one file or from one for each split."""

import posixpath
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from wardround.core.errors import InputError, some_of
from wardround.core.files import read_json, read_text
from wardround.core.splits import SPLIT_WORDS
from wardround.core.task import Box, Split
from wardround.imaging.images import NameIndex
from wardround.imaging.patients import Scan, split_in_path
from wardround.tasks.detect.annotations import Annotations, check_class_names, clipped_box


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
    annotations: list[_Annotation]
    categories: list[_Category]

    def class_names(self) -> list[str]:
        """Without the empty parent that Roboflow lists as a category."""
        used = {annotation.category_id for annotation in self.annotations}
        parents = {c.supercategory for c in self.categories if c.supercategory != c.name}
        return [c.name for c in self.categories if c.id in used or c.name not in parents]


def find_coco(files: Mapping[str, Path]) -> dict[str, CocoFile]:
    """The JSON files, at the top or one folder down, that hold COCO labels."""
    found = {}
    for name, path in files.items():
        if not name.lower().endswith(".json") or name.count("/") > 1:
            continue
        if '"annotations"' not in read_text(path):  # another program's file, whatever its state
            continue
        content: Any = read_json(path)
        if isinstance(content, dict) and {"images", "annotations"} <= content.keys():
            try:
                found[name] = CocoFile.model_validate(content)
            except ValidationError as error:
                fault = error.errors()[0]
                where = ".".join(map(str, fault["loc"]))
                raise InputError(f"{path}, at {where}: {fault['msg']}.") from error
    return found


def read_coco(
    folder: Path, documents: Mapping[str, CocoFile], scans: Mapping[str, Scan]
) -> Annotations:
    names = dict.fromkeys(
        name for document in documents.values() for name in document.class_names()
    )
    found, index = Annotations(list(names)), NameIndex(scans)
    check_class_names(found.classes, folder / next(iter(documents)))
    for name, document in documents.items():
        path = folder / name
        for kind, entries in (("images", document.images), ("categories", document.categories)):
            if len({entry.id for entry in entries}) < len(entries):
                raise InputError(f"{path} gives two {kind} the same id.")
        labels = {category.id: category.name for category in document.categories}
        listed: dict[str, Scan | None] = dict.fromkeys(image.id for image in document.images)
        for image in document.images:
            try:
                listed[image.id] = scan = _scan_of(image, name, scans, index)
                if scan.name in found.boxes:
                    raise ValueError("it is listed twice, here or in another JSON file")
            except ValueError as error:
                found.problems.append(f"{path}, image '{image.file_name}': {error}.")
                continue
            found.boxes[scan.name] = []
            if split := _split_of_file(name):
                found.splits[scan.name] = split
        for number, annotation in enumerate(document.annotations, 1):
            try:
                if annotation.image_id not in listed:
                    raise ValueError(f"no image has the id {annotation.image_id}")
                if owner := listed[annotation.image_id]:
                    found.boxes[owner.name].append(_box_of(annotation, labels, owner))
            except ValueError as error:
                found.problems.append(f"{path}, annotation {number}: {error}.")
    if unlisted := [name for name in scans if name not in found.boxes]:
        found.notes.append(
            f"{len(unlisted)} images are in no JSON file, and are left out: {some_of(unlisted)}."
        )
    return found


def _split_of_file(name: str) -> Split | None:
    words = re.findall(r"[a-z]+", PurePosixPath(name).stem.lower())
    named = {SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS}
    return named.pop() if len(named) == 1 else split_in_path(name)


def _scan_of(image: _Image, document: str, scans: Mapping[str, Scan], index: NameIndex) -> Scan:
    beside = posixpath.normpath(posixpath.join(posixpath.dirname(document), image.file_name))
    matches = [beside] if beside in scans else index.matches_loosely(image.file_name)
    if len(matches) > 1:
        matches = [m for m in matches if split_in_path(m) == _split_of_file(document)] or matches
    if len(matches) != 1:
        raise ValueError(f"it could be {some_of(matches)}" if matches else "there is no such file")
    scan = scans[matches[0]]
    if (image.width or scan.width, image.height or scan.height) != (scan.width, scan.height):
        raise ValueError(
            f"it was labelled at {image.width or 0:g} x {image.height or 0:g} pixels, but is "
            f"displayed at {scan.width} x {scan.height}; use the image that was labelled"
        )
    return scan


def _box_of(annotation: _Annotation, labels: Mapping[str, str], scan: Scan) -> Box:
    if annotation.category_id not in labels:
        raise ValueError(f"no category has the id {annotation.category_id}")
    x, y, width, height = annotation.bbox
    if width > 0 and height > 0 and max(annotation.bbox) <= 1:
        raise ValueError("bbox holds fractions, where COCO has pixels: x, y, width, height")
    x1, y1 = (x + width) / scan.width, (y + height) / scan.height
    return clipped_box(labels[annotation.category_id], x / scan.width, y / scan.height, x1, y1)
