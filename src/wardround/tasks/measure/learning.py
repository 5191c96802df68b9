"""How the network trains and is scored at a site."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import batched

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F
from torch.optim import AdamW, Optimizer

from wardround.core.cache import Cache
from wardround.core.faults import Agreement
from wardround.core.muon import Muon
from wardround.core.progress import Progress
from wardround.core.runtime import Runtime
from wardround.core.task import Json, Learner, Scores, Split, Trained
from wardround.core.work import LocalWork
from wardround.imaging.drawing import spread
from wardround.imaging.label_names import compare_names, lacking, names_a_side
from wardround.tasks.measure import audit, intervals
from wardround.tasks.measure.augmentation import Batch, in_other_greys, training_batch
from wardround.tasks.measure.data import MeasureData, OutlinedCase
from wardround.tasks.measure.geometry.measurements import Mask
from wardround.tasks.measure.geometry.outlining import MIN_SCORE
from wardround.tasks.measure.metrics import Comparison
from wardround.tasks.measure.model import Segmenter
from wardround.tasks.measure.options import MeasureOptions
from wardround.tasks.measure.overlays import against_the_truth
from wardround.tasks.measure.review import scores_of
from wardround.tasks.measure.views import SiteViews

# Muon's learning rate, as a multiple of Adam's.
_MUON_RATE = 7
_CROSS_ENTROPY_WEIGHT = 2
# Added to Dice's denominator, in cells, so that a window without the class has a finite loss.
_DICE_SMOOTHING = 4


class MeasureLearner(Learner[MeasureData, SiteViews]):
    model: Segmenter

    def __init__(self, options: MeasureOptions, plan: Json, runtime: Runtime) -> None:
        self.classes: list[str] = plan["classes"]
        mirror = not names_a_side(self.classes) if options.mirror is None else options.mirror
        self.model = Segmenter(len(self.classes), options, runtime, may_mirror=mirror)

    def optimisers(self) -> dict[str, Optimizer]:
        rate = self.model.options.learning_rate
        kernels = dict.fromkeys(self.model.network.kernels())
        others = [weight for weight in self.model.parameters() if weight not in kernels]
        adam = AdamW([{"params": others, "peak": rate}], rate, (0.9, 0.99), 1e-8, 0, fused=True)
        return {"others": adam, "kernels": Muon(list(kernels), rate * _MUON_RATE)}

    def prepare(self, data: MeasureData, cache: Cache, progress: Progress) -> SiteViews:
        compare_names(self.classes, data.classes, progress)
        views = SiteViews(data, self.classes, cache)
        views.cached.fill(data.of("train"), progress, "Preparing images")
        return views

    def trained_outputs(self, prepared: SiteViews) -> list[str]:
        return lacking(self.classes, lacking(self.classes, prepared.data.labelled))

    def train(
        self, prepared: SiteViews, optimisers: Mapping[str, Optimizer], work: LocalWork
    ) -> Trained:
        cases, model, options = prepared.data.of("train"), self.model, self.model.options

        # Early on, a penalty for false alarms would teach the network never to draw a small class.
        absent_weight = min(1, 3 * (work.round - 1) / work.federation.rounds) ** 2

        def load(indices: list[int], rng: np.random.Generator) -> Batch:
            drawn = [cases[index] for index in indices]
            views, labelled = prepared.views(drawn), [prepared.labelled(c.labelled) for c in drawn]
            return training_batch(views, labelled, options.image_size, rng, model.may_mirror)

        def loss_of(batch: Batch) -> Tensor:
            logits, _ = model.network(in_other_greys(batch.pixels))
            return outline_loss(logits, batch, absent_weight)

        work.fit(model, optimisers.values(), len(cases), options.batch_size, load, loss_of)
        return Trained(dict.fromkeys(self.parts, work.examples))

    def score(
        self, prepared: SiteViews, split: Split, calibration: Json, min_patients: int
    ) -> Scores:
        cases, descriptors = prepared.data.of(split), []
        comparison = Comparison(self.classes, intervals.factors_of(calibration))
        for case, found, descriptor in self._outlined(prepared, cases):
            name = f"{case.name}, frame {case.frame}" if case.scan.is_clip else case.name
            true, labelled = prepared.masks(case), prepared.labelled(case.labelled)
            comparison.add(name, case.patient, found, true, labelled, case.scan.shape.spacing)
            descriptors.append(descriptor)

        def picture_of(index: int) -> Image.Image:
            ((case, found, _),) = self._outlined(prepared, [cases[index]])
            return against_the_truth(prepared.frame(case), found, prepared.masks(case))

        scores = scores_of(comparison, min_patients, picture_of)
        return scores.with_familiarity(
            torch.stack(descriptors), prepared.data.patients(split), calibration
        )

    def audit(self, prepared: SiteViews, outputs: Collection[str]) -> Agreement | None:
        cases = spread([c for c in prepared.data.of("train") if c.present], audit.MAX_IMAGES)
        drawn = []
        for case, found, _ in self._outlined(prepared, cases, audit.CONFIDENT):
            small = {number: audit.on_grid(mask) for number, mask in found.items()}
            drawn += [
                audit.Drawn(case.patient, number, audit.on_grid(mask), small)
                for number, mask in prepared.masks(case).items()
                if found and self.classes[number] in outputs
            ]
        return audit.audit(drawn, self.classes)

    def _outlined(
        self, prepared: SiteViews, cases: Sequence[OutlinedCase], min_score: float = MIN_SCORE
    ) -> Iterator[tuple[OutlinedCase, dict[int, Mask], Tensor]]:
        """Yield each case with the model's masks, as `predict` draws them, and its descriptor."""
        for batch in batched(cases, self.model.images_at_once, strict=False):
            spacings = [case.scan.shape.spacing for case in batch]
            frames = [prepared.frame(case) for case in batch]
            found, descriptors = self.model.outlines(frames, spacings, min_score)
            masks = ({number: o.mask for number, o in outlines.items()} for outlines in found)
            yield from zip(batch, masks, descriptors, strict=True)


def outline_loss(logits: Tensor, batch: Batch, absent_weight: float) -> Tensor:
    """Cross-entropy plus soft Dice, averaged over the images' known classes.

    Where a window does not show a class, its Dice term counts with `absent_weight`.
    """
    masks, known = batch.masks, batch.known
    entropy = F.binary_cross_entropy_with_logits(logits, masks, known, reduction="none")
    chances, masks = logits.sigmoid() * known, masks * known
    sizes = (chances.square() + masks.square()).sum((2, 3))
    one_minus_dice = (chances - masks).square().sum((2, 3)) / (sizes + _DICE_SMOOTHING)
    weights = torch.where(masks.sum((2, 3)) > 1, 1, absent_weight)
    each = _CROSS_ENTROPY_WEIGHT * entropy.mean((2, 3)) + weights * one_minus_dice
    return each.sum() / known.amax((2, 3)).sum().clamp(min=1)
