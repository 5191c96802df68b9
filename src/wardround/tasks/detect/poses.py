"""Find a fetus that lies at any angle, and both scans of a dual screen.

A detector draws its tightest boxes if it learns only the angles of its training data. So a frame
is also tried turned and split, and the boxes of the best pose are moved back.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from wardround.tasks.detect.boxes import FAINT_SCORE, Detections, joined, transformed
from wardround.tasks.detect.model import Detector
from wardround.tasks.detect.thresholds import Thresholds

# A frame is tried in all poses unless this share of the classes is clearly above threshold.
_ENOUGH_CLASSES, _CLEAR_MARGIN = 0.75, 0.1
# It is tried in none if, besides, the classes' mean best score is above this.
_SURE = 0.6
# Another pose must raise the classes' mean best score by this much. With few classes, that mean
# varies more by chance, so it must rise by the second number over the root of their count.
_LEAST_GAIN, _CHANCE_GAIN = 0.08, 0.21
# Grey values up to this are a black border.
_BLACK = 12


@dataclass(frozen=True)
class Pose:
    """How a frame is shown to the detector."""

    #: The anticlockwise turn.
    degrees: int = 0
    halved: bool = False

    @property
    def preference(self) -> float:
        """A box comes back exactly from a quarter turn, and only roughly from a diagonal one."""
        return 0.8 if self.degrees % 90 else 1

    def __str__(self) -> str:
        if self.halved:
            return "as two scans side by side"
        return f"turned by {self.degrees} degrees" if self.degrees else "upright"


UPRIGHT = Pose()
# These may look upright enough to give sure but wrong boxes, so only high scores rule them out.
_DECEPTIVE = (Pose(25), Pose(-25), Pose(180))
OTHER_POSES = (
    *_DECEPTIVE,
    *(Pose(d) for d in (50, -50, 90, -90, 135, -135)),
    Pose(halved=True),
)


@dataclass(frozen=True)
class Part:
    """A picture made from a frame, with the map from its fractions to the frame's."""

    picture: Image.Image
    matrix: NDArray[np.float64]
    offset: NDArray[np.float64]

    def cropped(self, box: tuple[int, int, int, int]) -> Part:
        picture, per_pixel = self.picture.crop(box), self.matrix / self.picture.size
        return Part(picture, per_pixel * picture.size, self.offset + per_pixel @ box[:2])

    def in_frame(self, found: Detections) -> Detections:
        box = transformed(found.box, self.matrix, self.offset).clip(0, 1).astype(np.float32)
        return found.moved_to(box)


def parts_of(frame: Image.Image, pose: Pose) -> list[Part]:
    size = np.array(frame.size, float)
    if pose.halved:
        whole, middle = Part(frame, np.eye(2), np.zeros(2)), frame.width // 2
        sides = ((0, middle), (middle, frame.width))
        parts = [whole.cropped((left, 0, right, frame.height)) for left, right in sides]
    else:
        picture = frame.rotate(pose.degrees, Image.Resampling.BILINEAR, pose.degrees % 90 == 0)
        cos, sin = math.cos(math.radians(pose.degrees)), math.sin(math.radians(pose.degrees))
        matrix = np.array([[cos, -sin], [sin, cos]]) * picture.size / size[:, None]
        parts = [Part(picture, matrix, 0.5 - matrix.sum(1) / 2)]
        if pose.degrees % 90 == 0:
            return parts
    # Without its black border, a scan is as large as it would be upright on a screen of its own.
    bounds = [part.picture.point(lambda grey: grey > _BLACK).getbbox() for part in parts]
    return [part.cropped(box) for part, box in zip(parts, bounds, strict=True) if box]


@dataclass(frozen=True)
class Finding:
    pose: Pose
    detections: Detections
    #: What tells an unfamiliar frame. It describes the frame in this pose.
    descriptor: Tensor


def _shrunk(frame: Image.Image, longer_side: int) -> Image.Image:
    small = frame.copy()
    small.thumbnail((longer_side, longer_side), Image.Resampling.BILINEAR)
    return small


def _mean_score(by_class: NDArray[np.floating]) -> float:
    return float((by_class * (by_class >= FAINT_SCORE)).mean())


class PoseSearch:
    def __init__(self, detector: Detector, thresholds: Thresholds, min_score: float) -> None:
        """`thresholds` say what counts as found. Boxes from `min_score` on are kept."""
        self._detector, self._thresholds = detector, thresholds
        #: What to give `Detector.detect` for the upright result.
        self.min_score = min_score
        self._least_gain = max(_LEAST_GAIN, _CHANCE_GAIN / math.sqrt(len(thresholds)))

    def best(
        self,
        upright: Detections,
        descriptor: Tensor,
        read: Callable[[], Image.Image],
        poses: Sequence[Pose] = OTHER_POSES,
    ) -> Finding:
        """Keep the upright result, unless another pose is clearly better."""
        first, detector = Finding(UPRIGHT, upright, descriptor), self._detector
        to_beat = self._strength(upright)
        if self._classes_in(upright) >= _ENOUGH_CLASSES * len(self._thresholds):
            poses = [pose for pose in poses if pose in _DECEPTIVE and to_beat <= _SURE]
        if not poses or not detector.searches_poses:
            return first
        frame = _shrunk(read(), 2 * detector.options.image_size)
        if min(frame.size) < detector.head.side_multiple:  # too thin to turn or halve
            return first
        likeliest = self._likeliest(frame, poses, to_beat + self._least_gain / 2)
        if likeliest is None:
            return first
        if not (parts := parts_of(frame, likeliest)):
            return first
        views = [detector.view(part.picture) for part in parts]
        found, descriptors = detector.detect(views, self.min_score)
        boxes = joined(list(map(Part.in_frame, parts, found, strict=True)))
        if self._strength(boxes) > to_beat + self._least_gain and self._classes_in(boxes):
            return Finding(likeliest, boxes, descriptors.mean(0))
        return first

    def _likeliest(self, frame: Image.Image, poses: Sequence[Pose], least: float) -> Pose | None:
        """Glimpse the frame in each pose, and return the best one that is stronger than `least`."""
        detector = self._detector
        # Turning takes as long as a glimpse, unless the frame is small. Halves need all pixels.
        small = _shrunk(frame, detector.options.image_size)
        views = [
            (pose, detector.view(part.picture))
            for pose in poses
            for part in parts_of(frame if pose.halved else small, pose)
        ]
        if not views:  # a black frame has no part to look at
            return None
        glimpses = detector.glimpse([view for _, view in views])
        strengths = dict.fromkeys(poses, 0.0)
        for (pose, _), best in zip(views, glimpses, strict=True):
            strengths[pose] = max(strengths[pose], _mean_score(best))
        better = [pose for pose, strength in strengths.items() if strength > least]
        return max(better, key=lambda pose: strengths[pose] * pose.preference, default=None)

    def _strength(self, found: Detections) -> float:
        """Return the mean over classes of the best score."""
        best = np.zeros(len(self._thresholds))
        np.maximum.at(best, found.label, found.score)
        return _mean_score(best)

    def _classes_in(self, found: Detections) -> int:
        """Count the classes clearly above threshold. In ten poses, one is often just above it."""
        return len(set(found.above(self._thresholds + _CLEAR_MARGIN).label.tolist()))
