"""A site's training images with their masks, cached on disk so that memory use stays flat."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from safetensors.numpy import load, save
from scipy import ndimage

from wardround.core.cache import Cache, Cached, method_key
from wardround.imaging.frames import FrameReader
from wardround.imaging.label_names import plain_name
from wardround.tasks.measure.data import MeasureData, OutlinedCase
from wardround.tasks.measure.geometry.measurements import SPECK, TOUCHING, Mask
from wardround.tasks.measure.geometry.windows import aspect_of

# Even the smallest close-up then has about as many pixels as the network sees.
_LONGEST_SIDE = 1280
_CACHED_AT_ONCE = 16


@dataclass(frozen=True)
class View:
    pixels: Image.Image
    #: By class number, for the classes that are present. 255 is inside.
    masks: dict[int, Image.Image]
    #: A row for each piece of a mask: its class number, then left, top, right and bottom.
    pieces: NDArray[np.float64]
    aspect: float


class SiteViews:
    def __init__(self, data: MeasureData, classes: Sequence[str], cache: Cache) -> None:
        self.data, self._reader = data, FrameReader()
        self._numbers = {plain_name(name): number for number, name in enumerate(classes)}
        method = method_key("measure", list(self._numbers))
        self.cached = Cached[OutlinedCase](
            cache,
            lambda case: method + case.content + case.labels_hash,
            lambda cases: map(self._stored, cases),
            _CACHED_AT_ONCE,
        )

    def frame(self, case: OutlinedCase) -> Image.Image:
        return case.picture(self._reader)

    def masks(self, case: OutlinedCase) -> dict[int, Mask]:
        """Return the masks of the model's classes, by class number."""
        numbered = {self._numbers.get(plain_name(name)): m for name, m in case.masks().items()}
        return {number: mask for number, mask in numbered.items() if number is not None}

    def labelled(self, names: Sequence[str]) -> list[bool]:
        """For each of the model's classes, whether it is among `names`."""
        known = {plain_name(name) for name in names}
        return [name in known for name in self._numbers]

    def views(self, cases: Sequence[OutlinedCase]) -> list[View]:
        views = []
        for case, stored in zip(cases, self.cached.read(cases), strict=True):
            arrays = load(stored)
            pixels, pieces = Image.fromarray(arrays.pop("pixels")), arrays.pop("pieces")
            masks = {
                int(number): Image.frombytes("L", pixels.size, zlib.decompress(packed.tobytes()))
                for number, packed in arrays.items()
            }
            views.append(View(pixels, masks, pieces, aspect_of(case.scan.shape.spacing)))
        return views

    def _stored(self, case: OutlinedCase) -> bytes:
        frame = self.frame(case)
        factor = math.ceil(max(frame.size) / _LONGEST_SIDE)
        arrays, pieces = {"pixels": np.asarray(frame.reduce(factor))}, []
        for number, mask in sorted(self.masks(case).items()):
            reduced = Image.fromarray(mask).convert("L").reduce(factor)
            arrays[str(number)] = np.frombuffer(zlib.compress(reduced.tobytes(), 1), np.uint8)
            pieces += [[number, *(piece / factor)] for piece in _bounds_of_pieces(mask)]
        return save(arrays | {"pieces": np.array(pieces, float).reshape(-1, 5)})


def _bounds_of_pieces(mask: Mask) -> list[NDArray[np.int64]]:
    numbers = ndimage.label(mask, TOUCHING)[0]
    areas = np.bincount(numbers.ravel())[1:]
    return [
        np.array([columns.start, rows.start, columns.stop, rows.stop])
        for (rows, columns), area in zip(ndimage.find_objects(numbers), areas, strict=True)
        if area >= SPECK * areas.max()
    ]
