"""A site's labels, in the one form that the readers of all formats give."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from pathlib import Path

from wardround.core.errors import InputError
from wardround.core.task import Split
from wardround.imaging.label_names import MAX_CLASSES, plain_name
from wardround.imaging.scans import Scan, Shape

#: If this many images all lack a structure, it was not annotated. With fewer, it may be chance.
ENOUGH_TO_EXPECT_A_BOX = 20


class Annotations[PackedT](ABC):
    """What was drawn on each frame. `Boxes` and `Outlines` each keep it in their own way."""

    #: What messages call one drawing.
    noun: str
    #: What a frame holds that shows no structure.
    empty: PackedT

    def __init__(self, classes: Iterable[str] = ()) -> None:
        self.classes = list(classes)
        #: By file name and frame. A frame that is not here is left out of the study.
        self.frames: dict[tuple[str, int], PackedT] = {}
        self.splits: dict[str, Split] = {}

    def missing(self, scans: Iterable[Scan]) -> list[str]:
        """Return the names of the still images that have no entry."""
        return [s.name for s in scans if not s.is_clip and (s.name, 0) not in self.frames]

    @abstractmethod
    def drawn_classes(self) -> list[str]:
        """Return the classes that were drawn at least once."""

    @abstractmethod
    def keep_only(self, classes: Sequence[str]) -> None:
        """Drop the drawings of all other classes, but not their images."""


def check_frame(frame: int, shape: Shape) -> None:
    if frame >= shape.frames:
        raise ValueError(f"there is no frame {frame}; the frames are 0 to {shape.frames - 1}")


def check_class_names(names: list[str], source: Path) -> None:
    if not 0 < len(names) <= MAX_CLASSES:
        raise InputError(f"{source} names {len(names)} classes. It needs 1 to {MAX_CLASSES}.")
    plain = [plain_name(name) for name in names]
    for name, key in zip(names, plain, strict=True):
        if not key:
            raise InputError(f"{source} has a class without a name. Give it one.")
        if plain.count(key) > 1:
            raise InputError(f"{source} names the class '{name}' twice. Rename one.")
