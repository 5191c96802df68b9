"""What a task can say of a site whose data holds an honest mistake, such as flipped labels."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

_PATIENTS_FOR_A_PATTERN = 5
# A correction must triple the skill, raise it to this, and add so many standard errors.
_CORRECTED_SKILL, _STANDARD_ERRORS = 0.25, 4


@dataclass(frozen=True)
class Fault:
    #: A few fixed words, such as "its labels contradict each other". They leave the site.
    reason: str
    #: What was seen, and what to look at. It may name files, and stays at the site.
    advice: str
    #: Whether it is in a few named cases only. Those are to be mended, and the site stays.
    is_isolated: bool = False


@dataclass(frozen=True)
class Agreement:
    """How well the shared model predicts the labels of a site's training cases."""

    #: 0 is what chance or a trivial guess gives, and 1 is perfect. It may be negative.
    skill: float
    #: The standard error of `skill`, and the number of patients that both rest on.
    error: float
    patients: int
    #: A mistake that would explain the disagreement, if the evidence for it is overwhelming.
    fault: Fault | None = None
    #: What to look at, should the skill turn out to be too low. It stays at the site.
    hint: str = ""
    #: A young model may learn one scanner first. Until others have this skill, none is too low.
    least_usual: float = 0.4
    #: If a young model could show `fault` by itself, it counts only once others have this skill.
    fault_from: float = 0
    #: Whether the model soon learns even random labels by heart, as a wide linear layer does.
    memorised: bool = False
    #: However well the other sites do, a skill above this is never too low.
    ceiling: float = 1


def agreement_of(skills: Sequence[float], patients: Sequence[str]) -> Agreement:
    """From a skill for each case or box. Each patient counts once."""
    _, owner, counts = np.unique(patients, return_inverse=True, return_counts=True)
    means = np.bincount(owner, skills) / counts
    # A few patients may agree by luck, so the spread is never taken to be less than 0.1.
    spread = max(0.1, float(means.std(ddof=1))) if len(means) > 1 else 1.0
    return Agreement(float(means.mean()), spread / math.sqrt(len(means)), len(means))


def explaining_mistake(
    agreement: Agreement, corrected: Iterable[tuple[str, Agreement]]
) -> str | None:
    """Name the mistake whose undoing makes the labels fit the model, if there clearly is one."""
    if 3 * agreement.skill >= 1:
        return None
    mistake, best = max(corrected, key=lambda pair: pair[1].skill)
    is_no_accident = best.skill - agreement.skill > _STANDARD_ERRORS * best.error
    is_large = best.skill > max(_CORRECTED_SKILL, 3 * agreement.skill)
    return mistake if is_no_accident and is_large else None


def misnamed(
    drawn: Iterable[tuple[int, int, str]], classes: Sequence[str], kind: str
) -> Fault | None:
    """Find classes under each other's names. `kind` is what was drawn, such as "boxes".

    Each of `drawn` is its class, the class that the model takes it for or -1, and its patient.
    """
    taken_for: dict[int, list[tuple[int, str]]] = defaultdict(list)
    for label, other, patient in drawn:
        taken_for[label].append((other, patient))
    others = {}
    for label, own in taken_for.items():
        other, count = Counter(name for name, _ in own).most_common(1)[0]
        patients = {patient for name, patient in own if name == other}
        if (
            other not in (label, -1)
            and 2 * count > len(own)
            and len(patients) >= _PATIENTS_FOR_A_PATTERN
        ):
            others[label] = other
    # Neighbouring structures may be confused. A wrong name also leaves its rightful class wrong.
    pairs = [(a, b) for a, b in sorted(others.items()) if b in others]
    # Or the site has one class only, under the name of another.
    pairs = pairs or (sorted(others.items()) if len(taken_for) == 1 else [])
    if not pairs:
        return None
    seen = ", and ".join(f"'{classes[a]}' lie on the others' '{classes[b]}'" for a, b in pairs[:3])
    return Fault(
        f"its {kind} carry other classes' names",
        f"Your {kind} of {seen}. See whether the class names are in the order of their numbers.",
    )
