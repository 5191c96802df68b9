"""Read labelme's labels: a JSON file for each image."""

import base64
import io
import math
import posixpath
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict, ValidationError

from wardround.core.errors import InputError, some_of
from wardround.core.files import read_json, reading
from wardround.imaging.images import Files, NameIndex
from wardround.imaging.labels.annotations import (
    Annotations,
    SiteFiles,
    Size,
    TooManyError,
    check_size,
    faults_of,
)
from wardround.imaging.labels.class_lists import DrawnNames, is_background
from wardround.imaging.labels.drawings import Bitmap, Drawing, Mask, Polygons
from wardround.imaging.scans import Scan

_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_CIRCLE = np.exp(np.linspace(0, 2j * math.pi, 720, endpoint=False))


class _Shape(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)

    label: str
    points: list[tuple[float, float]]
    shape_type: str | None = None
    mask: str | None = None


class _Document(BaseModel):
    shapes: list[_Shape]
    imagePath: str
    imageWidth: float | None = None
    imageHeight: float | None = None


def find_labelme(files: Files) -> list[str]:
    def is_labelme(name: str) -> bool:
        with reading(files[name]):
            content = files[name].read_bytes()
        return b'"shapes"' in content and b'"imagePath"' in content

    return [name for name in files if name.lower().endswith(".json") and is_labelme(name)]


def read_labelme(given: SiteFiles, documents: Sequence[str], found: Annotations[Any]) -> None:
    names, index = DrawnNames(given.files, found.classes), NameIndex(given.images)
    problems, owners = given.remarks.problems, dict[str, str]()
    only_marked: dict[str, set[str]] = {}
    for name in documents:
        path = given.files[name]
        try:
            with problems.gathered():
                document = _Document.model_validate(read_json(path))
                image = _image_of(name, document.imagePath, given.images, index)
                if owners.setdefault(image, name) != name:
                    raise ValueError(f"{owners[image]} labels {image} too; keep one")
                if (scan := given.scans.get(image)) and (
                    labels := _add_shapes(document, scan, names, found)
                ):
                    only_marked[image] = labels
        except ValidationError as error:
            problems += (f"{path}: {fault}." for fault in faults_of(error))
        except ValueError as error:
            problems.append(f"{path}: {error}.")
    if not found.classes and not problems:
        raise InputError(f"The labelme files in {given.files.folder} have no shape with an area.")
    # A line or a point shows that the structure is there, so the image is no negative.
    unusable = [
        image
        for image, labels in only_marked.items()
        if not found.frames[image, 0] or names.has_any(labels)
    ]
    for image in unusable:
        del found.frames[image, 0]
    given.remarks.count(unusable, "Images that are left out, as lines or points have no area")
    given.remarks.count(
        [name for name in given.scans if name not in owners],
        "Images without a labelme file are left out. If they show nothing, save one without shapes",
    )


def _image_of(document: str, written: str, images: Files, index: NameIndex) -> str:
    """The file's own name comes first, since renaming a pair leaves the old name inside it."""
    stem = document[: -len(".json")]
    namesakes = [name for name in index.matches(stem) if posixpath.splitext(name)[0] == stem]
    beside = posixpath.join(posixpath.dirname(document), written.replace("\\", "/"))
    if len(namesakes) != 1 and (beside := posixpath.normpath(beside)) in images:
        return beside
    matches = namesakes or index.matches_loosely(stem) or index.matches_loosely(written)
    if not matches:
        raise ValueError(f"there is no image '{written}'; add it, or remove this file")
    if len(matches) > 1:
        raise ValueError(f"its image could be {some_of(matches)}; put it beside its image")
    return matches[0]


def _add_shapes(
    document: _Document, scan: Scan, names: DrawnNames, found: Annotations[Any]
) -> set[str]:
    """Add the shapes in order, and return the labels that have only lines or points."""
    if scan.is_clip:
        raise ValueError(f"{scan.name} is a clip; save the labelled frame as an image of its own")
    size = check_size(document.imageWidth, document.imageHeight, scan.shape)
    found.begin(scan.name, 0)
    marked, outlined = set[str](), set[str]()
    for number, shape in enumerate(document.shapes, 1):
        try:
            if shape.shape_type in _WITHOUT_AREA:
                marked.add(shape.label)
            elif is_background(shape.label):  # labelme's way to cut a hole
                found.erase(scan.name, 0, scan.shape, _drawing(shape, "", size))
            elif shape.label != "__ignore__":
                drawing = _drawing(shape, names.spelling_of(shape.label), size)
                found.add(scan.name, 0, scan.shape, drawing)
                outlined.add(shape.label)
        except TooManyError:
            raise
        except ValueError as error:
            raise ValueError(f"shape {number}: {error}") from error
    return marked - outlined


def _drawing(shape: _Shape, label: str, size: Size) -> Drawing:
    kind, points = shape.shape_type or "polygon", np.array(shape.points)
    if kind == "mask" and shape.mask and len(points) == 2:
        left, top = shape.points[0]
        return Bitmap(label, _placed(shape.mask, round(left), round(top), size))
    if kind == "rectangle" and len(points) == 2:
        (x0, y0), (x1, y1) = points
        points = np.array([(x0, y0), (x1, y0), (x1, y1), (x0, y1)])
    elif kind == "circle" and len(points) == 2:
        rim = _CIRCLE * math.dist(*shape.points)
        points = points[0] + np.stack([rim.real, rim.imag], 1)
    elif kind not in ("polygon", "rectangle", "oriented_rectangle") or len(points) < 3:
        raise ValueError(
            f"a '{kind}' of {len(points)} points is not read; draw a polygon, a rectangle, a "
            "circle or a mask"
        )
    return Polygons(label, [points / size])


def _placed(encoded: str, left: int, top: int, size: Size) -> Mask:
    """A mask shape holds a PNG of its bounds only."""
    whole = Image.new("L", size)
    try:
        patch = Image.open(io.BytesIO(base64.b64decode(encoded)), formats=["PNG"])
        if patch.width * patch.height > 4 * whole.width * whole.height:
            raise ValueError("larger than the image")
        whole.paste(patch.convert("L"), (left, top))
    except Exception as error:  # Pillow's decoders have no common exception class
        raise ValueError("its mask is damaged; draw it again") from error
    return np.asarray(whole) > 0
