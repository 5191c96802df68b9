"""A site's test results in detail: bootstrap draws, a curve, and the error of each case."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from wardround.core.figures import Plot
from wardround.core.statistics.intervals import Array, mean_of_defined
from wardround.core.task import Box, Metrics, Tile
from wardround.imaging.scans import Case
from wardround.tasks.detect.boxes import Detections
from wardround.tasks.detect.metrics import TrueBoxes, hits_of
from wardround.tasks.detect.thresholds import Thresholds

_COCO_RECALLS = np.linspace(0, 1, 101)
_PLOTTED_RECALLS = np.linspace(0, 1, 21)


@dataclass(frozen=True)
class _Ranking:
    """One class's detections, by falling score."""

    case: NDArray[np.int64]
    hit: NDArray[np.bool_]
    #: Whether each reaches the class's threshold.
    shown: NDArray[np.bool_]
    #: The number of true boxes in each case.
    boxes: NDArray[np.int64]

    @cached_property
    def tallies(self) -> Array:
        """Each case's correct, predicted and true boxes, as three rows."""
        flags = self.shown & self.hit, self.shown
        found = [np.bincount(self.case, flag, len(self.boxes)) for flag in flags]
        return np.array([*found, self.boxes], float)

    def precision_at(self, recalls: Array, counts: Array) -> Array:
        """Return COCO's interpolated precision at the recalls, for each bootstrap draw."""
        drawn, true = counts[:, self.case], counts @ self.boxes
        correct = (drawn * self.hit).cumsum(1)[:, self.hit]
        precision = np.pad(correct / drawn.cumsum(1)[:, self.hit].clip(1), [(0, 0), (0, 1)])
        best_from = np.maximum.accumulate(precision[:, ::-1], 1)[:, ::-1]
        return np.array(
            [
                best[np.searchsorted(found / total, recalls)] if total else recalls * np.nan
                for best, found, total in zip(best_from, correct, true, strict=True)
            ]
        )


@dataclass(frozen=True)
class DetectReview:
    cases: Sequence[Case]
    found: Sequence[Detections]
    truths: Sequence[TrueBoxes]
    #: The classes that the site labels, by number.
    classes: Mapping[int, str]
    thresholds: Thresholds
    #: The split's metrics, without those of classes that too few patients have.
    metrics: Metrics

    def resample(self, counts: Array) -> dict[str, Array]:
        draws: dict[str, Array] = {}
        tallies = np.zeros((3, len(counts)))
        for name, ranked in self._rankings.items():
            own = ranked.tallies @ counts.T
            tallies += own
            draws |= {f"{key}/{name}": rate for key, rate in _rates(*own).items()}
            if ranked.boxes.any():
                draws[f"ap50/{name}"] = ranked.precision_at(_COCO_RECALLS, counts).mean(1)
        by_class = [draws[name] for name in draws if name.startswith("ap50/")]
        return draws | _rates(*tallies) | {"map50": mean_of_defined(by_class, len(counts))}

    def class_patients(self) -> dict[str, set[str]]:
        return {
            name: {truth.patient for truth in self.truths if number in truth.label}
            for number, name in self.classes.items()
        }

    def decisive_patients(self) -> int:
        return len({truth.patient for truth in self.truths if len(truth.label)})

    def plots(self) -> list[Plot]:
        once = np.ones((1, len(self.cases)))
        drawn = (ranked for ranked in self._rankings.values() if ranked.boxes.any())
        by_class = [ranked.precision_at(_PLOTTED_RECALLS, once)[0] for ranked in drawn]
        curve = Plot(
            title="Precision and recall",
            x_label="Recall",
            y_label="Precision at IoU 0.5, mean over classes",
            x=_PLOTTED_RECALLS.tolist(),
            y=np.mean(by_class, 0).round(3).tolist(),
        )
        names = list(self.classes.values())
        bars = [
            Plot(
                title=f"{figure} of each class",
                x_label="Class",
                y_label=f"{figure} at the class's threshold",
                x=names,
                y=[self.metrics.get(f"{figure.lower()}/{name}") for name in names],
            )
            for figure in ("Recall", "Precision")
        ]
        return [curve, *bars]

    def errors(self) -> list[float]:
        """Return 1 minus each case's F1, or NaN for a frame that is correctly left empty."""
        counts = map(self._counts, range(len(self.cases)))
        return [1 - 2 * hits / (n + true) if n + true else math.nan for hits, n, true in counts]

    def draw(self, index: int) -> Tile:
        case, found, truth = self.cases[index], self.found[index], self.truths[index]
        shown = self._shown(found)
        boxes = [Box("true", *corners) for corners in truth.box.tolist()]
        boxes += [Box("found", *corners) for corners in found.box[shown].tolist()]
        correct, predicted, true = self._counts(index)
        hit = found.label[shown & self._hits[index]]
        missed = [n for c, n in self.classes.items() if (truth.label == c).sum() > (hit == c).sum()]
        caption = f"{case.caption}\n{correct} of {true} found, {predicted - correct} wrong."
        caption += f" Missed: {', '.join(missed)}." if missed else ""
        return Tile(case.picture(), caption, boxes)

    def _counts(self, index: int) -> tuple[int, int, int]:
        """Count a case's correct, predicted and true boxes."""
        shown = self._shown(self.found[index])
        return int(self._hits[index][shown].sum()), int(shown.sum()), len(self.truths[index].label)

    def _shown(self, found: Detections) -> NDArray[np.bool_]:
        reported = found.score >= self.thresholds[found.label]
        return np.isin(found.label, list(self.classes)) & reported

    @cached_property
    def _hits(self) -> list[NDArray[np.bool_]]:
        return [hits_of(*pair) for pair in zip(self.found, self.truths, strict=True)]

    @cached_property
    def _rankings(self) -> dict[str, _Ranking]:
        order = np.argsort(-np.concatenate([image.score for image in self.found]), kind="stable")
        case = np.repeat(np.arange(len(self.found)), [len(image.label) for image in self.found])
        label = np.concatenate([image.label for image in self.found])[order]
        shown = np.concatenate([*map(self._shown, self.found)])[order]
        case, hit = case[order], np.concatenate(self._hits)[order]
        rankings = {}
        for number, name in self.classes.items():
            own, boxes = label == number, np.array([(t.label == number).sum() for t in self.truths])
            rankings[name] = _Ranking(case[own], hit[own], shown[own], boxes)
        return rankings


def _rates(correct: Array, predicted: Array, true: Array) -> dict[str, Array]:
    return {
        "precision": correct / predicted,
        "recall": correct / true,
        "f1": 2 * correct / (predicted + true),
    }
