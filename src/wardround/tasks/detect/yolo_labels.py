"""Read YOLO labels: a text file for each image, and data.yaml or classes.txt for the names."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from wardround.core.errors import InputError, some_of
from wardround.core.files import read_text
from wardround.core.task import Box
from wardround.imaging.images import plain_path
from wardround.tasks.detect.annotations import Annotations, check_class_names, clipped_box
from wardround.tasks.detect.yolo_splits import listed_splits

# Labelling tools let a box run a little over the edge. Pixel values are far beyond this.
_EDGE_TOLERANCE = 0.5
_NAME_LISTS = ("classes.txt", "obj.names")


def label_files(files: Mapping[str, Path], images: Sequence[str]) -> dict[str, str]:
    """For each image that has one, its label file: under `labels` for `images`, or beside it."""
    texts = {plain_path(name): name for name in files if name.lower().endswith(".txt")}
    found = {}
    for image in images:
        beside = str(PurePosixPath(plain_path(image)).with_suffix(".txt"))
        before, images_folder, after = f"/{beside}".rpartition("/images/")
        apart = f"{before}/labels/{after}"[1:] if images_folder else f"labels/{beside}"
        if name := texts.get(apart) or texts.get(beside):
            found[image] = name
    return found


def read_yolo(folder: Path, files: Mapping[str, Path], images: Sequence[str]) -> Annotations:
    labels = label_files(files, images)
    if not labels:
        raise InputError(
            f"{folder} has no labels. Expected labels/NAME.txt for each images/NAME.png (YOLO), "
            "or a COCO JSON file."
        )
    source, settings = _read_settings(folder, files)
    names = _class_names(source, settings.get("names"))
    found = Annotations(list(names.values()), splits=listed_splits(settings, files, images))
    for image in images:
        found.boxes[image] = []
        if image in labels:
            found.boxes[image] = _read_boxes(
                files[labels[image]], names, "kpt_shape" in settings, found.problems
            )

    owners: dict[str, str] = {}
    for image, label in labels.items():
        if owners.setdefault(label, image) != image:
            found.problems.append(
                f"{image} and {owners[label]} share the labels {label}. Rename one."
            )
    if unlabelled := [image for image in images if image not in labels]:
        found.notes.append(
            f"{len(unlabelled)} images have no label file, and count as showing no structure: "
            f"{some_of(unlabelled)}."
        )
    if orphans := [name for name in files if _is_label_file(name) and name not in owners]:
        found.notes.append(f"{len(orphans)} label files have no image: {some_of(orphans)}.")
    return found


def _is_label_file(name: str) -> bool:
    path = PurePosixPath(plain_path(name))
    return "labels" in path.parts and path.suffix == ".txt" and path.name not in _NAME_LISTS


def _read_yaml(path: Path) -> dict[str, Any]:
    try:
        # All as text: plain YAML would read a class called `no` as False, and `01` as 1.
        content = yaml.load(read_text(path), Loader=yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from error
    entries = content.items() if isinstance(content, dict) else ()
    return {key.casefold(): value for key, value in entries}


def _read_settings(folder: Path, files: Mapping[str, Path]) -> tuple[Path, dict[str, Any]]:
    described = {
        path: settings
        for name, path in files.items()
        if "/" not in name and name.lower().endswith((".yaml", ".yml"))
        if "names" in (settings := _read_yaml(path)) or path.stem.lower() == "data"
    }
    chosen = [path for path in described if path.stem.lower() == "data"] or list(described)
    if len(chosen) > 1:
        rivals = some_of([path.name for path in chosen])
        raise InputError(f"{folder} holds {rivals}. Name the one to read data.yaml.")
    if chosen:
        return chosen[0], described[chosen[0]]
    lists = {
        path: read_text(path).strip().splitlines()
        for name, path in files.items()
        if PurePosixPath(name).name.lower() in _NAME_LISTS
    }
    if not lists:
        raise InputError(
            f"{folder} does not name its classes. Add data.yaml with a line such as "
            "names: [thalami, midbrain], in the order of their numbers."
        )
    path, names = next(iter(lists.items()))
    for other, other_names in lists.items():
        if other_names != names:
            raise InputError(f"{path} and {other} list different classes.")
    return path, {"names": names}


def _class_names(source: Path, written: Any) -> dict[int, str]:
    if isinstance(written, list):
        written = {str(number): name for number, name in enumerate(written)}
    if not isinstance(written, dict) or not all(
        number.isdecimal() and isinstance(name, str) for number, name in written.items()
    ):
        raise InputError(
            f"{source} needs a list of class names, such as names: [thalami, midbrain]."
        )
    names = dict(sorted((int(number), name.strip()) for number, name in written.items()))
    check_class_names(list(names.values()), source)
    return names


def _read_boxes(
    path: Path, names: Mapping[int, str], has_keypoints: bool, problems: list[str]
) -> list[Box]:
    try:
        lines = read_text(path).splitlines()
    except InputError as error:
        problems.append(str(error))
        return []
    boxes = []
    for number, line in enumerate(lines, 1):
        if line.strip():
            try:
                # Keypoints follow the box, and would look like a polygon.
                boxes.append(_parse_row(line.split()[: 5 if has_keypoints else None], names))
            except ValueError as error:
                problems.append(f"{path}, line {number}: {error}.")
    return boxes


def _parse_row(words: Sequence[str], names: Mapping[int, str]) -> Box:
    try:
        # Spaces separate the values, so a comma can only be a decimal one.
        number, *values = (float(word.replace(",", ".")) for word in words)
    except ValueError:
        raise ValueError(
            "expected numbers with spaces between them: class x y width height"
        ) from None
    if number not in names:
        raise ValueError(
            f"there is no class {number:g}; the numbers are {min(names)} to {max(names)}"
        )
    if len(values) != 4 and (len(values) < 6 or len(values) % 2):
        raise ValueError(
            f"expected 4 values after the class, or a polygon, and found {len(values)}"
        )
    if not all(math.isfinite(v) and abs(v - 0.5) <= 0.5 + _EDGE_TOLERANCE for v in values):
        raise ValueError(
            "expected fractions from 0 to 1; divide pixels by the image's width and height"
        )
    label = names[int(number)]
    if len(values) == 4:
        x, y, width, height = values
        return clipped_box(label, x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    xs, ys = values[0::2], values[1::2]
    return clipped_box(label, min(xs), min(ys), max(xs), max(ys))
