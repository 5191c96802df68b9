"""Compare a site's masks with the shared model's, and look for the mistake that explains a gap."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from wardround.core.faults import Agreement, Fault, agreement_of, explaining_mistake, misnamed
from wardround.tasks.measure.geometry.measurements import Mask
from wardround.tasks.measure.geometry.windows import Grid

#: More images than this would cost time, and change no verdict.
MAX_IMAGES = 20
#: Only images with an outline of this score are judged. A young model may not yet know a scanner.
CONFIDENT = 0.75
_GRID = 128
# Where a structure lies alike in all images, chance would leave no room for skill.
_MOST_CHANCE = 0.8
_SAME_PLACE_DICE = 0.5
_HINT = "See on the contact sheet of `wardround check` whether each mask belongs to its image."

#: For each mistake in saving a mask, what undoes it.
_CORRECTIONS: dict[str, Callable[[Grid], Grid]] = {
    "be upside down": np.flipud,
    "be mirrored": np.fliplr,
    "be turned by 180 degrees": np.flip,
    "have x and y the wrong way round": np.transpose,
    "be turned clockwise": np.rot90,
    "be turned anticlockwise": lambda mask: np.rot90(mask, -1),
    "mark the background": lambda mask: 1 - mask,
}


@dataclass(frozen=True)
class Drawn:
    """One of the site's masks, and the model's masks of all classes in that image."""

    patient: str
    label: int
    true: Grid
    found: Mapping[int, Grid]


def on_grid(mask: Mask) -> Grid:
    """Scale a mask to a small square, on which masks of different images can be compared."""
    small = Image.fromarray(mask).convert("L").resize((_GRID, _GRID), Image.Resampling.BOX)
    return np.asarray(small, np.float32) / np.float32(255)


def audit(drawn: Sequence[Drawn], classes: Sequence[str]) -> Agreement | None:
    """Skill is how much better a mask fits the model's in its own image than in other patients'."""
    if not drawn:
        return None

    def with_masks(change: Callable[[Grid], Grid]) -> Agreement:
        skills = [_skill(replace(one, true=change(one.true)), drawn) for one in drawn]
        return agreement_of(skills, [one.patient for one in drawn])

    agreement = with_masks(lambda mask: mask)
    fault = misnamed(((one.label, _taken_for(one), one.patient) for one in drawn), classes, "masks")
    corrected = ((mistake, with_masks(undo)) for mistake, undo in _CORRECTIONS.items())
    if not fault and (mistake := explaining_mistake(agreement, corrected)):
        advice = f"Your masks seem to {mistake}. See how they were converted."
        fault = Fault("its masks are given in another convention", advice)
    return replace(agreement, fault=fault, hint=_HINT)


def _skill(one: Drawn, drawn: Sequence[Drawn]) -> float:
    others = [other for other in drawn if other.label == one.label and other.patient != one.patient]
    by_chance = [_overlap(one.true, other.found.get(one.label)) for other in others]
    chance = min(_MOST_CHANCE, float(np.mean(by_chance or [0])))
    return max(-1, (_overlap(one.true, one.found.get(one.label)) - chance) / (1 - chance))


def _taken_for(one: Drawn) -> int:
    overlaps = {label: _overlap(one.true, mask) for label, mask in one.found.items()}
    close = [label for label, overlap in overlaps.items() if overlap >= _SAME_PLACE_DICE]
    return one.label if one.label in close else max(close, key=overlaps.__getitem__, default=-1)


def _overlap(one: Grid, other: Grid | None) -> float:
    """The Dice of two masks whose cells may be partly filled."""
    if other is None:
        return 0.0
    return float(2 * np.minimum(one, other).sum() / (one.sum() + other.sum() + 1e-6))
