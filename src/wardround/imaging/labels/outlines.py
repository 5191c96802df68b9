"""A site's outlines, held as run lengths: a few hundred bytes for a mask of any size."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from faster_coco_eval.core import mask as run_lengths
from numpy.typing import NDArray

from wardround.imaging.labels.annotations import Annotations
from wardround.imaging.scans import Shape

type Mask = NDArray[np.bool_]
#: For each class that is present, its name and COCO's compressed run lengths. Sorted by name.
type PackedMasks = tuple[tuple[str, bytes], ...]


class Outlines(Annotations[PackedMasks]):
    noun, empty = "outline", ()

    def add_mask(self, name: str, frame: int, shape: Shape, label: str, mask: Mask) -> None:
        """Add a mask of the displayed image to what the frame has of that class."""
        if shape.region:
            left, top, right, bottom = shape.region
            if mask.any() and not (mask := mask[top:bottom, left:right]).any():
                raise ValueError(
                    "the outline lies outside the file's ultrasound region; draw it again, or "
                    "remove it"
                )
        packed = dict(self.frames.get((name, frame), ()))
        if mask.any():
            if label in packed:
                mask = mask | unpack_mask(packed[label], shape)
            packed[label] = pack_mask(mask)
        self.frames[name, frame] = tuple(sorted(packed.items()))

    def drawn_classes(self) -> list[str]:
        drawn = {label for packed in self.frames.values() for label, _ in packed}
        return [name for name in self.classes if name in drawn]

    def keep_only(self, classes: Sequence[str]) -> None:
        if unwanted := set(self.classes) - set(classes):
            for key, packed in self.frames.items():
                self.frames[key] = tuple(entry for entry in packed if entry[0] not in unwanted)


def pack_mask(mask: Mask) -> bytes:
    encoded: Any = run_lengths.encode(np.asfortranarray(mask, np.uint8))
    return bytes(encoded["counts"])


def unpack_mask(counts: bytes, shape: Shape) -> Mask:
    width, height = shape.seen_size
    decoded = run_lengths.decode({"size": [height, width], "counts": counts})
    return np.ascontiguousarray(decoded, np.bool_)
