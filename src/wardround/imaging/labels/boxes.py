"""A site's boxes, packed."""

import struct
from collections.abc import Sequence

from wardround.core.task import Box
from wardround.imaging.labels.annotations import MAX_DRAWINGS_IN_IMAGE, Annotations, TooManyError
from wardround.imaging.labels.drawings import Drawing, bounds_of
from wardround.imaging.scans import Shape

# A packed box is a class number and four edges in millionths. It takes a tenth of a Box's memory.
_PACKED = struct.Struct("<H4I")


class Boxes(Annotations[bytes]):
    noun, a_drawing, plural = "box", "a box", "boxes"
    empty, needs_masks = b"", False

    def add(self, name: str, frame: int, shape: Shape | None, drawing: Drawing) -> None:
        label, *edges = seen_box(bounds_of(drawing), shape)
        if len(self.frames[name, frame]) >= MAX_DRAWINGS_IN_IMAGE * _PACKED.size:
            raise TooManyError(name, self.plural)
        if self.classes:  # without their names, the boxes are only checked
            numbers = (round(edge * 1e6) for edge in edges)
            self.frames[name, frame] += _PACKED.pack(self.classes.index(label), *numbers)

    def drawn_classes(self) -> list[str]:
        """Return the classes that have at least one box."""
        numbers = {row[0] for packed in self.frames.values() for row in _PACKED.iter_unpack(packed)}
        return [self.classes[number] for number in sorted(numbers)]

    def keep_only(self, classes: Sequence[str]) -> None:
        """Drop the boxes of all other classes, but not their images."""
        if unwanted := {n for n, name in enumerate(self.classes) if name not in classes}:
            for key, packed in self.frames.items():
                rows = (row for row in _PACKED.iter_unpack(packed) if row[0] not in unwanted)
                self.frames[key] = b"".join(_PACKED.pack(*row) for row in rows)


def unpack_boxes(packed: bytes, classes: Sequence[str]) -> list[Box]:
    """Return the boxes sorted and without duplicates, so that the order of rows has no effect."""
    rows = set(_PACKED.iter_unpack(packed))
    return sorted(Box(classes[number], *(edge / 1e6 for edge in edges)) for number, *edges in rows)


def seen_box(box: Box, shape: Shape | None) -> Box:
    """Convert a box from fractions of the displayed image to fractions of what the model sees.

    The box is clipped at the edge. Raises ValueError, with the reason, if it has no area.
    """
    label, x0, y0, x1, y1 = box
    if not (x1 > x0 and y1 > y0):
        raise ValueError("the box has no area; draw it again, or remove it")
    within = "image"
    if shape and shape.region:
        within, (left, top, right, bottom) = "file's ultrasound region", shape.region
        x0, x1 = ((x * shape.width - left) / (right - left) for x in (x0, x1))
        y0, y1 = ((y * shape.height - top) / (bottom - top) for y in (y0, y1))
    # Rounded, so that the same box in fractions and in pixels is the same numbers.
    seen = Box(label, *(round(min(max(edge, 0.0), 1.0), 6) for edge in (x0, y0, x1, y1)))
    if not (seen.x1 > seen.x0 and seen.y1 > seen.y0):
        raise ValueError(f"the box lies outside the {within}; draw it again, or remove it")
    return seen
