"""Read YOLO labels: a text file for each image, and a folder of them for each clip."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from wardround.core.errors import InputError, Remarks, some_of
from wardround.core.files import lines_of, read_text
from wardround.core.task import Box, Split
from wardround.imaging.images import Files, plain_path, without_suffix
from wardround.imaging.labels.annotations import (
    ENOUGH_TO_EXPECT_A_BOX,
    MAX_DRAWINGS_IN_IMAGE,
    Annotations,
    SiteFiles,
    TooManyError,
    check_frame,
)
from wardround.imaging.labels.drawings import Drawing, Polygons
from wardround.imaging.labels.yolo_settings import (
    NAME_LISTS,
    class_names,
    read_settings,
    require_one_numbering,
)
from wardround.imaging.labels.yolo_splits import listed_splits
from wardround.imaging.name_index import NameIndex
from wardround.imaging.scans import Shape
from wardround.imaging.split_folders import split_in_path

# Labelling tools let a box run a little over the edge. Pixel values are far beyond this.
_EDGE_TOLERANCE = 0.5
# NumPy writes even the class as 0.00e+00.
_BOX_ROW = re.compile(r"\W*\d[\d.e+]*(?:[ \t]+(?:[01]?[.,]\d+|[01]|\d\.\d+e(?:-\d+|\+00))){4}")
# The last is CVAT's, in its YOLO 1.1 export.
_LABEL_FOLDER = re.compile(r"(?:^|/)(?:labels|annotations|obj_\w+_data)/", re.IGNORECASE)
_FRAME_FILE = re.compile(r"(.*)/(?:frame[_-]?)?(\d{1,9})\.txt")


def label_files(files: Files, images: Files) -> Iterator[tuple[str, int | None, str]]:
    """Yield each image, frame and label file. Files are in `labels`, or beside their image.

    The frame is None for a file that is named after the whole image.
    """
    texts = {plain_path(name): name for name in files if name.lower().endswith(".txt")}
    by_folder: dict[str, list[str]] = {}
    for plain in filter(_FRAME_FILE.fullmatch, texts):
        by_folder.setdefault(plain.rpartition("/")[0], []).append(plain)
    unused, unlabelled = dict(texts), set[str]()
    for image in images:
        beside = without_suffix(plain_path(image))
        before, images_folder, after = f"/{beside}".rpartition("/images/")
        in_labels = f"{before}/labels/{after}"[1:] if images_folder else f"labels/{beside}"
        whole = [path for path in (f"{in_labels}.txt", f"{beside}.txt") if path in texts]
        frames = by_folder.get(in_labels) or by_folder.get(beside) or []
        if whole:
            yield image, None, texts[whole[0]]
        elif frames:
            yield from ((image, int(_FRAME_FILE.sub(r"\2", path)), texts[path]) for path in frames)
        else:
            unlabelled.add(image)
        for path in (*whole, *frames):
            unused.pop(path, None)
    if unlabelled:
        yield from _renamed(unused.values(), images, unlabelled)


def _renamed(
    texts: Iterable[str], images: Files, unlabelled: Container[str]
) -> Iterator[tuple[str, None, str]]:
    """Pair what is left by file name alone, as exports have their own folders and change names."""
    index, pairs = NameIndex(images), defaultdict[str, list[str]](list)
    for name in texts:
        file = name.rpartition("/")[2]
        if _LABEL_FOLDER.search(name) and file.lower() not in NAME_LISTS:
            matches = index.matches_loosely(file[: -len(".txt")])
            splits = set(map(split_in_path, (name, *matches))) - {None}
            if len(matches) == 1 and len(splits) < 2:
                pairs[matches[0]].append(name)
    for image, names in pairs.items():
        if image in unlabelled and len(names) == 1:
            yield image, None, names[0]


def read_yolo(given: SiteFiles, found: Annotations[Any]) -> None:
    """Read the labels of all images, even of unreadable ones."""
    files, images, scans, remarks = given.files, given.images, given.scans, given.remarks
    settings: dict[str, Any] = {}
    names: dict[int, str] = {}
    pairs = list(label_files(files, images))
    with remarks.problems.gathered():
        source, settings = read_settings(files.folder, files)
        names = class_names(source, settings.get("names"))
        require_one_numbering(source, names, files, (label for _, _, label in pairs))
    found.classes = list(names.values())
    found.splits = listed_splits(settings, files, images, remarks)
    owners: dict[str, str] = {}
    for image, frame, label in pairs:
        if owners.setdefault(label, image) != image:
            remarks.problems.append(
                f"{image} and {owners[label]} share the labels {label}. Rename one."
            )
        if (split := split_in_path(label)) and not split_in_path(image):
            found.splits.setdefault(image, split)
        shape = scans[image].shape if image in scans else None
        try:
            _check_file_name(label, frame, shape)
            if (image, frame) in found.frames:
                raise ValueError(f"another file labels frame {frame} too; keep one")
        except ValueError as error:
            remarks.problems.append(f"{files[label]}: {error}.")
        found.begin(image, frame or 0)
        with remarks.problems.gathered():
            for number, line in _rows(files[label], image, found.plural):
                # Keypoints follow the box, and would look like a polygon.
                words = line.split()[: 5 if "kpt_shape" in settings else None]
                try:
                    found.add(image, frame or 0, shape, _parse_row(words, names))
                except ValueError as error:
                    remarks.problems.append(f"{files[label]}, line {number}: {error}.")

    missing = found.missing(scans.values())
    orphans = label_files_without_image(files, owners)
    if missing and orphans:
        remarks.problems.append(
            f"{files.folder} has label files without an image ({some_of(orphans)}) and images "
            f"without a label file ({some_of(missing)}). Give each pair one name. If those images "
            "show no structure, remove the spare label files."
        )
    else:
        remarks.count(orphans, "Label files that have no image")
        _add_as_negatives(missing, found, remarks)


def _add_as_negatives(missing: Sequence[str], found: Annotations[Any], remarks: Remarks) -> None:
    """Count images without a label file as empty, as YOLO does, unless a whole split has none."""

    def split_of(image: str) -> Split | None:
        return found.splits.get(image) or split_in_path(image)

    labelled = {None, *(split_of(image) for image, _ in found.frames)}
    sizes = Counter(map(split_of, missing))
    unlabelled = {s for s in sizes.keys() - labelled if sizes[s] >= ENOUGH_TO_EXPECT_A_BOX}
    negatives = [image for image in missing if split_of(image) not in unlabelled]
    for image in negatives:
        found.begin(image, 0)
    remarks.count(negatives, "Images that have no label file, and count as showing no structure")
    remarks.count(
        [image for image in missing if split_of(image) in unlabelled],
        "Images that are left out, as their split has no label file",
    )


def _rows(path: Path, image: str, drawings: str) -> list[tuple[int, str]]:
    """Return the lines that are not blank, with their numbers. Refuse a file with too many."""
    filled = (row for row in enumerate(lines_of(read_text(path)), 1) if row[1].strip())
    rows = list(islice(filled, MAX_DRAWINGS_IN_IMAGE + 1))
    if len(rows) > MAX_DRAWINGS_IN_IMAGE:
        raise InputError(f"{path}: {TooManyError(image, drawings)}.")
    return rows


def _check_file_name(label: str, frame: int | None, shape: Shape | None) -> None:
    if shape and frame is None and shape.frames > 1:
        raise ValueError(
            f"its clip has {shape.frames} frames, and it does not say which is meant; "
            f"name it {label[:-4]}/FRAME.txt, counting frames from 0"
        )
    if shape:
        check_frame(frame or 0, shape)


def label_files_without_image(files: Files, used: Container[str]) -> list[str]:
    """Label files that belong to no image: any under `labels`, and elsewhere those with a box."""

    def is_label_file(name: str) -> bool:
        *folders, file = plain_path(name).split("/")
        if not file.endswith(".txt") or file in NAME_LISTS:
            return False
        if "labels" in folders:
            return True
        with suppress(InputError):
            return bool(_BOX_ROW.match(read_text(files[name])))
        return False

    return [name for name in files if name not in used and is_label_file(name)]


def _parse_row(words: Sequence[str], names: Mapping[int, str]) -> Drawing:
    """Parse a box or a polygon. If the class names are missing, the rest is still checked."""
    if len(words) == 6 and words[5].isdecimal():  # CVAT adds the number of a box's track
        words = words[:5]
    try:
        # Spaces separate the values, so a comma can only be a decimal one.
        number, *values = (float(word.replace(",", ".")) for word in words)
    except ValueError:
        raise ValueError(
            "expected numbers with spaces between them: class x y width height"
        ) from None
    if names and number not in names:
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
    label = names[int(number)] if names else ""
    if len(values) == 4:
        x, y, width, height = values
        return Box(label, x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    return Polygons(label, [np.reshape(values, (-1, 2))])
