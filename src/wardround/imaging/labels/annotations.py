"""A site's labels, in the one form that the readers of all formats give."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from wardround.core.errors import InputError, Remarks
from wardround.core.files import NotTextError, read_text
from wardround.core.task import Split
from wardround.imaging.images import Files, suffix_of
from wardround.imaging.label_names import MAX_CLASSES, plain_name
from wardround.imaging.labels.drawings import Drawing
from wardround.imaging.labels.mask_files import MaskFile
from wardround.imaging.scans import Scan, Shape

#: A width and a height in pixels.
type Size = tuple[int, int]

MAX_DRAWINGS_IN_IMAGE = 1000
#: If this many images all lack a structure, it was not annotated. With fewer, it may be chance.
ENOUGH_TO_EXPECT_A_BOX = 20


class TooManyError(ValueError):
    def __init__(self, image: str, drawings: str) -> None:
        super().__init__(f"{image} is past the limit of {MAX_DRAWINGS_IN_IMAGE:,} {drawings}")


@dataclass(frozen=True)
class SiteFiles:
    """What the reader of a label format is given."""

    files: Files
    #: All images and clips, even those that could not be read.
    images: Files
    #: Those that could be read, by name.
    scans: Mapping[str, Scan]
    masks: Sequence[MaskFile]
    segmentations: Sequence[str]
    remarks: Remarks
    reader_version: int


class Annotations[PackedT](ABC):
    """What was drawn on each frame. `Boxes` and `Outlines` each keep it in their own way."""

    #: What messages call one drawing, the same with its article, and several.
    noun: str
    a_drawing: str
    plural: str
    #: What a frame holds that shows no structure.
    empty: PackedT
    #: Whether a box is not enough.
    needs_masks: bool

    def __init__(self) -> None:
        self.classes: list[str] = []
        #: By file name and frame. A frame that is not here is left out of the study.
        self.frames: dict[tuple[str, int], PackedT] = {}
        self.splits: dict[str, Split] = {}

    def begin(self, name: str, frame: int) -> None:
        """Count a frame as labelled, even if nothing is added to it."""
        self.frames.setdefault((name, frame), self.empty)

    @abstractmethod
    def add(self, name: str, frame: int, shape: Shape | None, drawing: Drawing) -> None:
        """Add to a frame that was begun, or raise ValueError with the reason.

        `shape` is None if the image could not be read.
        """

    def erase(self, name: str, frame: int, shape: Shape, drawing: Drawing) -> None:
        """Cut a hole into what the frame has so far. A box stays as it is."""
        return

    def finish(self, remarks: Remarks) -> None:
        """Report what shows only once all files are read."""
        return

    def missing(self, scans: Iterable[Scan]) -> list[str]:
        """Return the names of the still images that have no entry."""
        return [s.name for s in scans if not s.is_clip and (s.name, 0) not in self.frames]

    @abstractmethod
    def drawn_classes(self) -> list[str]:
        """Return the classes that were drawn at least once."""

    @abstractmethod
    def keep_only(self, classes: Sequence[str]) -> None:
        """Drop the drawings of all other classes, but not their images."""


def find_documents(
    files: Mapping[str, Path],
    suffix: str,
    is_one: Callable[[str], bool],
    max_depth: int | None = None,
) -> list[str]:
    """Return the files of a format, by their suffix and a test of their text."""
    found = []
    for name in files:
        if suffix_of(name) == suffix and (max_depth is None or name.count("/") <= max_depth):
            with suppress(NotTextError):  # then it belongs to another program
                if is_one(read_text(files[name])):
                    found.append(name)
    return found


def check_frame(frame: int, shape: Shape) -> None:
    if frame >= shape.frames:
        raise ValueError(f"there is no frame {frame}; the frames are 0 to {shape.frames - 1}")


def check_size(width: float | None, height: float | None, shape: Shape) -> Size:
    """Return the size that a label file's pixels refer to, given the one that it states, if any.

    Where pixels are not square, some tools show the image as it is displayed, and some as stored.
    """
    if shape.stretch and not (width and height):
        raise ValueError("its image's pixels are not square; state the size it was labelled at")
    if shape.stretch and (width, height) == shape.stretch.stored:
        return shape.stretch.stored
    if (width or shape.width, height or shape.height) != (shape.width, shape.height):
        raise ValueError(
            f"it was labelled at {width or 0:g} x {height or 0:g} pixels, but the image is "
            f"displayed at {shape.width} x {shape.height}; use the image that was labelled"
        )
    return shape.width, shape.height


def faults_of(error: ValidationError) -> list[str]:
    return [f"{'.'.join(map(str, f['loc'])) or 'the file'}: {f['msg']}" for f in error.errors()]


def check_class_names(names: list[str], source: Path) -> None:
    if not 0 < len(names) <= MAX_CLASSES:
        raise InputError(f"{source} names {len(names)} classes. It needs 1 to {MAX_CLASSES}.")
    plain = [plain_name(name) for name in names]
    counts = Counter(plain)
    for name, key in zip(names, plain, strict=True):
        if not key:
            raise InputError(f"{source} has a class without a name. Give it one.")
        if counts[key] > 1:
            raise InputError(f"{source} names the class '{name}' twice. Rename one.")
