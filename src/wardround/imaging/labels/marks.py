"""Gather the shapes of the formats that name each one: labelme, VOC, CVAT and Label Studio."""

import math
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from pydantic import ValidationError

from wardround.core.errors import InputError, some_of
from wardround.imaging.images import without_suffix
from wardround.imaging.labels.annotations import (
    Annotations,
    SiteFiles,
    Size,
    TooManyError,
    check_frame,
    check_size,
    faults_of,
)
from wardround.imaging.labels.class_lists import DrawnNames, is_background
from wardround.imaging.labels.drawings import Bitmap, Drawing, Points, Polygons, bounds_of
from wardround.imaging.name_index import NameIndex
from wardround.imaging.scans import Scan

_CIRCLE = np.exp(np.linspace(0, 2j * math.pi, 720, endpoint=False))


class Patch(NamedTuple):
    """The part of a mask that begins at this pixel."""

    picture: Image.Image
    left: int = 0
    top: int = 0


class Mark(NamedTuple):
    label: str
    #: A polygon's corners in pixels, or a mask. None for a line or a point.
    area: Points | Patch | None
    #: Whether the corners only enclose the structure, and do not outline it.
    is_box: bool = False


def number_in(text: str | None, name: str) -> float:
    """Read a number that an XML file has as text. `name` is what the file calls it."""
    with suppress(ValueError):
        if math.isfinite(number := float((text or "").replace(",", "."))):
            return number
    raise ValueError(f"{name} is '{text or ''}', where a number belongs")


def ellipse(centre: Sequence[float] | Points, radius_x: float, radius_y: float) -> Points:
    rim: Points = np.stack([radius_x * _CIRCLE.real, radius_y * _CIRCLE.imag], 1)
    return rim + np.asarray(centre, np.float64)


class MarkedImages:
    """Adds each image's marks to `found`, and names the classes as they come up."""

    def __init__(self, given: SiteFiles, found: Annotations[Any]) -> None:
        self._given, self._found = given, found
        self.names, self.index = DrawnNames(given.files, found.classes), NameIndex(given.images)
        self._owners: dict[tuple[str, int], str] = {}
        self._without_area: dict[tuple[str, int], set[str]] = {}

    @contextmanager
    def faults_at(self, where: object) -> Iterator[None]:
        """Record the block's fault as a problem, and go on."""
        problems = self._given.remarks.problems
        try:
            with problems.gathered():
                yield
        except ValidationError as error:
            problems += (f"{where}: {fault}." for fault in faults_of(error))
        except ValueError as error:
            problems.append(f"{where}: {error}.")

    def image_of(self, document: str, written: str) -> str:
        """Find the image of a file that labels only one.

        The file's own name comes first, since renaming a pair leaves the old name inside it.
        """
        stem, index = posixpath.splitext(document)[0], self.index
        namesakes = [name for name in index.matches(stem) if without_suffix(name) == stem]
        beside = posixpath.join(posixpath.dirname(document), written.replace("\\", "/"))
        if len(namesakes) != 1 and (beside := posixpath.normpath(beside)) in self._given.images:
            return beside
        matches = namesakes or index.matches_loosely(stem) or index.matches_loosely(written)
        return only_image(matches, written or stem)

    def add(
        self,
        source: str,
        image: str,
        size: tuple[float | None, float | None] | None,
        marks: Iterable[Mark],
        frame: int | None = None,
    ) -> None:
        """Add the marks in order. `size` is what the file `source` states for the image."""
        key = image, frame or 0
        if key in self._owners:
            raise ValueError(f"{self._owners[key]} labels {image} too; keep one")
        self._owners[key] = source
        if (scan := self._given.scans.get(image)) is None:  # its own fault was already reported
            return
        if scan.is_clip and frame is None:
            raise ValueError(f"{image} is a clip; save the labelled frame as an image of its own")
        check_frame(key[1], scan.shape)
        labelled_at = (
            check_size(*size, scan.shape) if size else (scan.shape.width, scan.shape.height)
        )
        self._found.begin(*key)
        marked, outlined, number = set[str](), set[str](), 1
        try:
            for mark in marks:
                self._add_mark(mark, scan, key[1], labelled_at)
                (marked if mark.area is None else outlined).add(mark.label)
                number += 1
        except TooManyError:
            raise
        except ValueError as error:
            fault = faults_of(error)[0] if isinstance(error, ValidationError) else error
            raise ValueError(f"shape {number}: {fault}") from error
        if marked - outlined:
            self._without_area[key] = marked - outlined

    def finish(self, title: str, unlabelled: str) -> None:
        """`title` names the label files, and `unlabelled` the images that they leave out."""
        found, remarks = self._found, self._given.remarks
        if not found.classes and not remarks.problems:
            raise InputError(
                f"The {title} in {self._given.files.folder} have no shape with an area."
            )
        # A line or a point shows that the structure is there, so the image is no negative.
        unusable = [
            key
            for key, labels in self._without_area.items()
            if not found.frames[key] or self.names.has_any(labels)
        ]
        for key in unusable:
            del found.frames[key]
        remarks.count(
            [image for image, _ in unusable],
            "Images that are left out, as lines or points have no area",
        )
        labelled = {image for image, _ in self._owners}
        remarks.count([name for name in self._given.scans if name not in labelled], unlabelled)

    def _add_mark(self, mark: Mark, scan: Scan, frame: int, size: Size) -> None:
        if mark.area is None or mark.label == "__ignore__":
            return
        is_hole = is_background(mark.label)
        label = "" if is_hole else self.names.spelling_of(mark.label)
        drawing = _drawing(label, mark.area, size)
        change = self._found.erase if is_hole else self._found.add
        change(scan.name, frame, scan.shape, bounds_of(drawing) if mark.is_box else drawing)


def only_image(matches: Sequence[str], written: str) -> str:
    if not matches:
        raise ValueError(f"there is no image '{written}'; add it, or remove its labels")
    if len(matches) > 1:
        raise ValueError(f"its image could be {some_of(matches)}; give each a name of its own")
    return matches[0]


def _drawing(label: str, area: Points | Patch, size: Size) -> Drawing:
    if isinstance(area, Patch):
        whole = Image.new("L", size)
        whole.paste(area.picture, (area.left, area.top))
        return Bitmap(label, np.asarray(whole) > 0)
    if len(area) < 3 or not np.isfinite(area).all():
        raise ValueError("a polygon needs x and y for each of 3 or more corners")
    return Polygons(label, [area / size])
