"""Outline structures in two steps: find them in the whole image, and trace each in a close-up."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from PIL import Image
from scipy import ndimage
from scipy.special import expit

from wardround.tasks.measure.geometry.measurements import (
    SPECK,
    TOUCHING,
    Mask,
    Spacing,
    bounds,
    touches_edge,
)
from wardround.tasks.measure.geometry.windows import Bounds, Grid, Window, aspect_of

#: From windows x side x side grey values, it gives each one's logits by class, and a descriptor.
Network = Callable[[Grid], Sequence[Grid]]

#: An outline with a lower score is more often wrong than right, and too rough to be measured.
MIN_SCORE = 0.4
# A peak in the whole image must reach this logit, a probability of 0.18. The close-up decides.
_CANDIDATE_LOGIT = -1.5
# With more pieces of one class than this, they share one close-up.
_MOST_CLOSE_UPS = 8
# A smaller piece than this share of the largest is taken for a mistake.
_LEAST_PIECE = 2 * SPECK
_LOOKS = 2
# A close-up that cuts its structure off is widened by this factor, at most so many times.
_WIDENING, _MOST_WIDENINGS = 1.25, 3
_NO_STRUCTURE = -20.0
# Logits are resampled only this far around what was traced, as a share of its size.
_SPAN_MARGIN = 0.04
_PIXELS_FOR_A_SCORE = 2000


@dataclass(frozen=True)
class Outline:
    mask: Mask
    #: The Dice that the mask would have, if the probabilities from both steps were right.
    score: float


@dataclass
class _Candidate:
    """One piece that was found in the whole image, and the close-up looks at it."""

    image: int
    label: int
    window: Window
    looks: list[tuple[Window, Grid]] = field(default_factory=list)
    #: The bounds of what each look traced.
    spans: list[Bounds] = field(default_factory=list)
    widenings: int = 0
    is_done: bool = False

    def add(self, window: Window, logits: Grid, size: tuple[int, int], aspect: float) -> None:
        """Take in one look, and centre the next on its result."""
        traced = _without_specks((logits > 0) & window.inside(size, len(logits)))
        if not traced.any():
            self.is_done = True
            return
        self.window = Window.around(span := window.span(traced), size, aspect)
        if touches_edge(traced) and self.widenings < _MOST_WIDENINGS and not self.looks:
            self.window = Window(self.window.centre, self.window.edges * _WIDENING)
            self.widenings += 1
        else:
            self.looks.append((window, logits))
            self.spans.append(span)
            self.is_done = len(self.looks) == _LOOKS


@dataclass(frozen=True)
class Outliner:
    network: Network
    #: The side of the network's square input.
    size: int
    #: Whether the second look is at the mirror image, so that their errors differ more.
    mirror: bool
    min_score: float = MIN_SCORE

    def outlines(
        self, images: Sequence[Image.Image], spacings: Sequence[Spacing]
    ) -> tuple[list[dict[int, Outline]], Grid]:
        """Return each grey image's outlines by class number, and its descriptor."""
        aspects = [aspect_of(spacing) for spacing in spacings]
        wholes = [Window.whole(image.size, aspects[n]) for n, image in enumerate(images)]
        samples = [wholes[n].sample(image, self.size) for n, image in enumerate(images)]
        coarse, described = self.network(np.stack(samples))
        candidates = [
            _Candidate(n, label, Window.around(piece, image.size, aspects[n]))
            for n, image in enumerate(images)
            if not _is_blank(image)
            for label, logits in enumerate(coarse[n])
            for piece in _pieces(logits, wholes[n], image.size)
        ]
        while waiting := [one for one in candidates if not one.is_done]:
            windows = [
                one.window.mirrored() if self.mirror and one.looks else one.window
                for one in waiting
            ]
            samples = [
                windows[n].sample(images[one.image], self.size) for n, one in enumerate(waiting)
            ]
            for n, logits in enumerate(self.network(np.stack(samples))[0]):
                one = waiting[n]
                one.add(windows[n], logits[one.label], images[one.image].size, aspects[one.image])
        candidates = [one for one in candidates if one.looks]
        found: list[dict[int, Outline]] = [{} for _ in images]
        for n, label in dict.fromkeys((one.image, one.label) for one in candidates):
            own = [one for one in candidates if (one.image, one.label) == (n, label)]
            outline = _joined(own, images[n].size, wholes[n], coarse[n, label])
            if outline and outline.score >= self.min_score:
                found[n][label] = outline
        return found, described


def _is_blank(image: Image.Image) -> bool:
    darkest, brightest = image.getextrema()
    return darkest == brightest


def _pieces(logits: Grid, window: Window, size: tuple[int, int]) -> list[Bounds]:
    """Return the bounds of each likely piece. Near neighbours count as one."""
    if logits.max() < _CANDIDATE_LOGIT:
        return []
    logits = np.where(window.inside(size, len(logits)), logits, _NO_STRUCTURE)
    if (peak := logits.max()) < _CANDIDATE_LOGIT:
        return []
    seen = logits > min(0.0, float(peak) - 1)
    numbers = ndimage.label(ndimage.maximum_filter(seen, 7))[0] * seen
    areas = np.bincount(numbers.ravel())[1:]
    kept = np.flatnonzero(areas >= SPECK * areas.max()) + 1
    if len(kept) > _MOST_CLOSE_UPS:
        return [window.span(seen)]
    return [window.span(numbers == number) for number in kept]


def _joined(
    candidates: Sequence[_Candidate], size: tuple[int, int], whole: Window, coarse: Grid
) -> Outline | None:
    """Average each candidate's looks on the image's pixels, and join the candidates of a class."""
    spans = np.array([span for one in candidates for span in one.spans])
    margin = _SPAN_MARGIN * (spans[:, 2:] - spans[:, :2]).max() + 2
    left, top = (spans[:, :2].min(0) - margin).clip(0, size).astype(int).tolist()
    right, bottom = (spans[:, 2:].max(0) + margin).clip(0, size).astype(int).tolist()
    logits = np.full((bottom - top, right - left), _NO_STRUCTURE, np.float32)
    for one in candidates:
        first, *others = (w.project(seen, (left, top, right, bottom)) for w, seen in one.looks)
        for other in others:  # where only one look reaches, these give that one's value
            first = (np.fmin(first, other) + np.fmax(first, other)) / np.float32(2)
        logits = np.fmax(logits, first)
    traced = _without_specks(logits > 0)
    if not traced.any():
        return None
    mask = np.zeros(size[::-1], bool)
    mask[top:bottom, left:right] = traced
    # The score is a sum, for which every few rows and columns are enough.
    step = math.ceil(math.sqrt(np.count_nonzero(traced) / _PIXELS_FOR_A_SCORE))
    some = np.s_[step // 2 :: step, step // 2 :: step]
    inside, distant = traced[some], whole.project(coarse, (left, top, right, bottom), step)
    chances = (expit(logits[some]) + expit(distant)) / 2
    score = 2 * np.nansum(chances[inside]) / (np.nansum(chances) + inside.sum())
    return Outline(mask, float(score))


def _without_specks(mask: Mask) -> Mask:
    """Remove small pieces, and fill small holes."""
    if not mask.any():
        return mask
    cleaned, span = np.zeros_like(mask), bounds(mask)
    kept, largest = mask[span], np.count_nonzero(mask)
    numbers, pieces = ndimage.label(kept, TOUCHING)
    if pieces > 1:
        areas = np.bincount(numbers.ravel())
        largest, areas[0] = areas[1:].max(), 0
        kept = (areas >= _LEAST_PIECE * largest)[numbers]
    gaps, count = ndimage.label(np.pad(~kept, 1, constant_values=True))
    if count > 1:
        is_small = np.bincount(gaps.ravel()) < SPECK * largest
        is_small[gaps[0, 0]] = False  # the surroundings are no hole
        kept = kept | is_small[gaps[1:-1, 1:-1]]
    cleaned[span] = kept
    return cleaned
