"""A site's boxes, in the one form that the YOLO and COCO readers both give."""

from dataclasses import dataclass, field
from pathlib import Path

from wardround.core.errors import InputError
from wardround.core.task import Box, Split
from wardround.imaging.names import plain_name

MAX_CLASSES = 1000
MAX_BOXES_IN_IMAGE = 1000


@dataclass
class Annotations:
    classes: list[str]
    #: By image name. An image that is not here is left out of the study.
    boxes: dict[str, list[Box]] = field(default_factory=dict)
    splits: dict[str, Split] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def clipped_box(label: str, x0: float, y0: float, x1: float, y1: float) -> Box:
    """Raises ValueError, with the reason, for a box that marks nothing."""
    if not (x1 > x0 and y1 > y0):
        raise ValueError("the box has no area")
    # Rounded, so that the same box in fractions and in pixels is the same numbers.
    box = Box(label, *(round(min(max(edge, 0.0), 1.0), 6) for edge in (x0, y0, x1, y1)))
    if not (box.x1 > box.x0 and box.y1 > box.y0):
        raise ValueError("the box lies outside the image")
    return box


def check_class_names(names: list[str], source: Path) -> None:
    if not 0 < len(names) <= MAX_CLASSES:
        raise InputError(f"{source} names {len(names)} classes. It needs 1 to {MAX_CLASSES}.")
    plain = [plain_name(name) for name in names]
    for name, key in zip(names, plain, strict=True):
        if not key:
            raise InputError(f"{source} has a class without a name.")
        if plain.count(key) > 1:
            raise InputError(f"{source} names the class '{name}' twice.")
