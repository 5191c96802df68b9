"""A site's outlines, held as run lengths: a few hundred bytes for a mask of any size."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from faster_coco_eval.core import mask as run_lengths

from wardround.core.errors import Remarks, some_of
from wardround.core.task import Box
from wardround.imaging.labels.annotations import MAX_DRAWINGS_IN_IMAGE, Annotations, TooManyError
from wardround.imaging.labels.class_lists import is_background
from wardround.imaging.labels.drawings import (
    Bitmap,
    Drawing,
    Mask,
    Polygons,
    bounds_of,
    rasterise,
    resized,
)
from wardround.imaging.scans import Shape

#: For each class that is present, its name and COCO's compressed run lengths. Sorted by name.
type PackedMasks = tuple[tuple[str, bytes], ...]


class Outlines(Annotations[PackedMasks]):
    noun, a_drawing, plural = "outline", "an outline", "outlines"
    empty, needs_masks = (), True

    def __init__(self) -> None:
        super().__init__()
        #: Where each class has a file of its own, the classes that each frame has a file for.
        self.stated: dict[tuple[str, int], tuple[str, ...]] = {}
        self._counts = Counter[tuple[str, int]]()
        self._only_boxes: dict[str, None] = {}
        self._specks: list[tuple[str, int, str]] = []

    def add(self, name: str, frame: int, shape: Shape | None, drawing: Drawing) -> None:
        self._counts[name, frame] += 1
        if self._counts[name, frame] > MAX_DRAWINGS_IN_IMAGE:
            raise TooManyError(name, self.plural)
        if isinstance(drawing, Box):
            self._only_boxes[name] = None
        elif shape:
            mask = _seen_mask(drawing, shape)
            if not mask.any():
                self._specks.append((name, frame, drawing.label))
                return
            if earlier := dict(self.frames[name, frame]).get(drawing.label):
                mask = mask | unpack_mask(earlier, shape)
            self.replace(name, frame, drawing.label, mask)

    def erase(self, name: str, frame: int, shape: Shape, drawing: Drawing) -> None:
        if not isinstance(drawing, Box):
            kept = ~_seen_mask(drawing, shape)
            for label, runs in self.frames[name, frame]:
                self.replace(name, frame, label, unpack_mask(runs, shape) & kept)

    def replace(self, name: str, frame: int, label: str, mask: Mask) -> None:
        """Set the mask of a class. It has the size of what the model sees."""
        packed = [entry for entry in self.frames[name, frame] if entry[0] != label]
        if mask.any():
            encoded: Any = run_lengths.encode(np.asfortranarray(mask, np.uint8))
            packed.append((label, bytes(encoded["counts"])))
        self.frames[name, frame] = tuple(sorted(packed))

    def state(self, name: str, frame: int, classes: Iterable[str]) -> None:
        """Record that a file says of these classes whether the frame shows them."""
        self.stated[name, frame] = (*self.stated.get((name, frame), ()), *classes)

    def finish(self, remarks: Remarks) -> None:
        self.classes = [name for name in self.classes if not is_background(name)]
        self._counts.clear()
        if self._only_boxes:
            remarks.problems.append(
                f"The labels of {some_of([*self._only_boxes])} have boxes without outlines. A box "
                "cannot be measured: export polygons or masks, or use the task detect."
            )
        # Tracing a mask turns its stray pixels into polygons without area. Alone, one is a fault.
        remarks.problems += (
            f"The outline of '{label}' in {name} covers no pixel. Draw it again, or remove it."
            for name, frame, label in dict.fromkeys(self._specks)
            if label not in dict(self.frames.get((name, frame), ()))
        )
        everywhere = {label for labels in self.stated.values() for label in labels}
        remarks.count(
            [*{name: 0 for (name, _), labels in self.stated.items() if everywhere - {*labels}}],
            "Images that have no mask for some class, which is neither trained nor scored on them. "
            "If it is absent there, add an empty mask",
        )

    def drawn_classes(self) -> list[str]:
        drawn = {label for packed in self.frames.values() for label, _ in packed}
        return [name for name in self.classes if name in drawn]

    def keep_only(self, classes: Sequence[str]) -> None:
        wanted = set(classes)
        for key, packed in self.frames.items():
            self.frames[key] = tuple(entry for entry in packed if entry[0] in wanted)


def _seen_mask(drawing: Polygons | Bitmap, shape: Shape) -> Mask:
    if isinstance(drawing, Bitmap):
        mask = resized(drawing.mask, shape.width, shape.height)
    else:
        mask = rasterise(drawing.parts, shape.width, shape.height)
        _, x0, y0, x1, y1 = bounds_of(drawing)
        if min(x1, y1) < 0 or max(x0, y0) > 1:
            raise ValueError("the outline lies outside the image; draw it again, or remove it")
    left, top, right, bottom = shape.region or (0, 0, shape.width, shape.height)
    seen = mask[top:bottom, left:right]
    if shape.region and mask.any() and not seen.any():
        raise ValueError(
            "the outline lies outside the file's ultrasound region; draw it again, or remove it"
        )
    return seen


def _encoded(runs: bytes, shape: Shape) -> dict[str, Any]:
    width, height = shape.seen_size
    return {"size": [height, width], "counts": runs}


def unpack_mask(runs: bytes, shape: Shape) -> Mask:
    return np.ascontiguousarray(run_lengths.decode(_encoded(runs, shape)), np.bool_)


def area_and_extent(runs: bytes, shape: Shape) -> tuple[int, tuple[int, int]]:
    """Return a mask's area and the width and height of its bounds, without unpacking it."""
    encoded = _encoded(runs, shape)
    _, _, width, height = run_lengths.toBbox(encoded)
    return int(run_lengths.area(encoded)), (int(width), int(height))
