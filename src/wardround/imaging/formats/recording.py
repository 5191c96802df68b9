"""The common form in which every reader returns an image or a clip, and the limits on its size."""

import errno
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from wardround.core.errors import InputError

if TYPE_CHECKING:
    from pydicom import Dataset

MAX_PIXELS = 64_000_000
MAX_FRAMES = 100_000
#: The prefix of a patient clue that is derived from the patient's name.
BY_NAME = "name "
# A pixel aspect beyond this is a fault in the header.
_MAX_STRETCH = 8
#: A model reads images with the version of the reader that it was trained with. The first, of
#: release 0.2.0, misreads some files, but reading them otherwise would change its models' answers.
FIRST_READER, LATEST_READER = 1, 2


class UndecodableError(InputError):
    """A file's pixels cannot be had, most often because it is cut short or damaged."""


@contextmanager
def decoding(path: Path) -> Iterator[None]:
    """Pass on the reason for which a library rejects the file, which may yet be sound."""
    try:
        yield
    except InputError, MemoryError:
        raise
    except Exception as error:  # the decoders have no common exception class
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise InputError(f"{path} cannot be read: {error.strerror}.") from error
        text = getattr(error, "strerror", None) or str(error)
        reason = " ".join(text.split()).rstrip(".")[:300] or type(error).__name__
        raise UndecodableError(
            f"{path} cannot be decoded ({reason}). Export it again, or remove it."
        ) from error


class Region(NamedTuple):
    """A rectangle in pixels of the displayed image. `right` and `bottom` are exclusive."""

    left: int
    top: int
    right: int
    bottom: int


class Stretch(NamedTuple):
    """The width and height of a frame whose pixels are not square, as stored and as displayed."""

    stored: tuple[int, int]
    shown: tuple[int, int]

    @classmethod
    def by(cls, stored: tuple[int, int], across: float = 1, down: float = 1) -> Self | None:
        shown = max(round(stored[0] * across), 1), max(round(stored[1] * down), 1)
        is_plausible = 1 / _MAX_STRETCH <= across / down <= _MAX_STRETCH
        return cls(stored, shown) if is_plausible and shown != stored else None

    @property
    def factors(self) -> tuple[float, float]:
        return self.shown[0] / self.stored[0], self.shown[1] / self.stored[1]

    def region(self, stored: Region) -> Region:
        edges = zip(stored, self.factors * 2, strict=True)
        return Region(*(round(edge * factor) for edge, factor in edges))

    def spacing(self, stored: tuple[float, float]) -> tuple[float, float]:
        return stored[0] / self.factors[0], stored[1] / self.factors[1]


@dataclass(frozen=True)
class Recording:
    """A file whose header has been read. An image is a recording of one frame."""

    path: Path
    #: Decodes one frame at a time, each in 8-bit grey, and not yet stretched.
    decode: Callable[[], Iterator[Image.Image]]
    #: The header's Patient ID. Empty if there is none, or only a placeholder.
    patient: str = ""
    #: Where the scan lies among burned-in text, if the file says so.
    region: Region | None = None
    #: The width and height of a pixel in millimetres, if the file has a calibration.
    spacing: tuple[float, float] | None = None
    #: True if the declared region does not fit the pixels. Then region and spacing are not used.
    region_is_stale: bool = False
    header: Dataset | None = None
    #: Other identifiers, if there is no Patient ID. Files that share one belong to one patient.
    patient_clues: tuple[str, ...] = ()
    #: Set if the frames are stretched to square pixels. Region and spacing are as displayed.
    stretch: Stretch | None = None

    def frames(self) -> Iterator[Image.Image]:
        """Yield the uncropped frames. Sizes and boxes refer to these."""
        size = None
        for count, frame in enumerate(self.decode(), 1):
            refuse_past_limits(self.path, *frame.size, count)
            if frame.size != (size := size or frame.size):
                raise InputError(
                    f"{self.path} has frames of different sizes. Save each as a file of its own."
                )
            if self.stretch:
                refuse_past_limits(self.path, *self.stretch.shown, count)
                frame = frame.resize(self.stretch.shown, Image.Resampling.BICUBIC)
            yield frame
        if size is None:
            raise InputError(f"{self.path} holds no frame. Export it again.")

    def seen(self, frame: Image.Image) -> Image.Image:
        """Return the part of a frame that a model sees: the ultrasound region, if there is one."""
        return frame.crop(self.region) if self.region else frame


def refuse_past_limits(path: Path, width: int, height: int, frames: int) -> None:
    if width * height > MAX_PIXELS:
        raise InputError(
            f"{path} is {width} x {height}, past the limit of {MAX_PIXELS:,} pixels. Scale it down."
        )
    if frames > MAX_FRAMES:
        raise InputError(f"{path} is past the limit of {MAX_FRAMES:,} frames. Cut it into clips.")


def to_eight_bits(
    values: NDArray[Any], extremes: tuple[float, float] | None = None, *, inverted: bool = False
) -> NDArray[np.uint8]:
    """Scale values that have no display window by the bit depth that they use, often 10 to 16.

    `extremes` are the lowest and highest value of all frames, so that these share one scale.
    """
    if extremes:
        with_both = np.append(np.clip(values, *extremes), extremes).astype(values.dtype)
        return to_eight_bits(with_both, inverted=inverted)[:-2].reshape(values.shape)
    low, high = float(values.min()), float(values.max())
    if low < 0 or high >= 2**16 or (values.dtype.kind == "f" and high <= 1):
        values = (values.astype(np.float64) - low) * (255 / (high - low or 1))
    if inverted:
        values = _white_level(values) - values.astype(np.float32)
    return np.asarray((values * np.float32(255 / _white_level(values))).round(), np.uint8)


def _white_level(values: NDArray[Any]) -> int:
    high = round(float(values.max()))
    return next((2**bits - 1 for bits in (8, 10, 12, 14) if high < 2**bits), 2**16 - 1)
