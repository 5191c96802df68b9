"""How the detector trains and is scored at a site."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import batched

import numpy as np
import torch
from torch import Tensor
from torch.optim import AdamW, Optimizer

from wardround.core.cache import Cache
from wardround.core.faults import Agreement
from wardround.core.muon import Muon
from wardround.core.progress import Progress
from wardround.core.runtime import Runtime
from wardround.core.task import Json, Learner, Scores, Sharing, Split, Trained
from wardround.core.work import LocalWork
from wardround.encoders.pretrained import find_pretrained
from wardround.encoders.vit_weights import load_vit
from wardround.imaging.drawing import spread
from wardround.imaging.label_names import compare_names, lacking, names_a_side, plain_name
from wardround.tasks.detect import audit
from wardround.tasks.detect.augmentation import MILD, STRONG, Array, Augmentation
from wardround.tasks.detect.batches import Batch, Example, batch_of
from wardround.tasks.detect.boxes import MIN_SCORE, Detections
from wardround.tasks.detect.data import BoxedCase, DetectData
from wardround.tasks.detect.heads.pyramid import PyramidHead
from wardround.tasks.detect.metrics import TrueBoxes, score_detections
from wardround.tasks.detect.model import Detector
from wardround.tasks.detect.options import DetectOptions
from wardround.tasks.detect.poses import PoseSearch
from wardround.tasks.detect.review import DetectReview
from wardround.tasks.detect.thresholds import thresholds_of
from wardround.tasks.detect.views import SiteViews

_MAX_GRADIENT_NORM = 5.0
# The encoder's share of the learning rate. The rate of a new head would ruin pretrained weights.
_FULL_TUNING_RATE_SHARE = 0.02
# Muon's learning rate, as a multiple of Adam's.
_MUON_RATE = 7


class DetectLearner(Learner[DetectData, SiteViews]):
    model: Detector

    def __init__(self, options: DetectOptions, plan: Json, runtime: Runtime) -> None:
        self.classes: list[str] = plan["classes"]
        self._options = options
        self._numbers = {plain_name(name): number for number, name in enumerate(self.classes)}
        self._encoder_sha256, encoder = plan.get("encoder_sha256"), None
        if options.has_encoder:
            pretrained = find_pretrained(options.encoder, self._encoder_sha256)
            encoder = load_vit(pretrained, options.encoder_blocks)
        mirror = not names_a_side(self.classes) if options.mirror is None else options.mirror
        self.model = Detector(encoder, len(self.classes), options, runtime, may_mirror=mirror)
        self.parts: dict[str, Sharing] = {}
        if encoder:
            self.parts["encoder"] = "shared" if options.tuning == "full" else "frozen"
            self.parts["adapters"] = "shared" if options.tuning == "lora" else "frozen"
        self.parts["head"] = "shared"
        self._shared_parts = [part for part, sharing in self.parts.items() if sharing == "shared"]

    def optimisers(self) -> dict[str, Optimizer]:
        head, rate, groups = self.model.head, self._options.learning_rate, []
        kernels = head.kernels() if isinstance(head, PyramidHead) else []
        for_muon = set(kernels)
        for part in self._shared_parts:
            share = _FULL_TUNING_RATE_SHARE if part == "encoder" else 1
            others = [p for p in self.model.get_submodule(part).parameters() if p not in for_muon]
            groups.append({"params": others, "peak": rate * share})
        adam = AdamW(groups, betas=(0.9, 0.99), weight_decay=0.05, fused=True)
        return {"all": adam} | ({"kernels": Muon(kernels, rate * _MUON_RATE)} if kernels else {})

    def prepare(self, data: DetectData, cache: Cache, progress: Progress) -> SiteViews:
        compare_names(self.classes, data.classes, progress)
        views = SiteViews(data, self.model, self._encoder_sha256, cache)
        # Test cases are read only once, so they are not worth preparing ahead.
        reused = (case for case in data.cases if case.split != "test")
        views.cached.fill(reused, progress, "Preparing images")
        return views

    def trained_outputs(self, prepared: SiteViews) -> list[str]:
        unlabelled = lacking(self.classes, prepared.data.labelled)
        return lacking(self.classes, unlabelled)

    def train(
        self, prepared: SiteViews, optimisers: Mapping[str, Optimizer], work: LocalWork
    ) -> Trained:
        cases = prepared.data.of("train")
        model, batch_size = self.model, self._options.batch_size
        strength = STRONG if isinstance(model.head, PyramidHead) else MILD

        def load(indices: list[int], rng: np.random.Generator) -> Batch:
            drawn = [cases[index] for index in indices]
            examples = [
                Example(view, *self._boxes(case), self._labelled(case.labelled))
                for case, view in zip(drawn, prepared.views(drawn), strict=True)
            ]
            changes = [Augmentation.draw(rng, strength, may_mirror=model.may_mirror) for _ in drawn]
            return batch_of(examples, changes, model.head.side_multiple, rng)

        def loss_of(batch: Batch) -> Tensor:
            loss = model.head.loss(model(batch.pixels(), batch.features), batch.targets)
            if model.refiner is None or not len((unmoved := batch.unmoved).box):
                return loss
            return loss + model.refiner.loss(batch.sources_of_unmoved(), unmoved.box, unmoved.label)

        work.fit(
            model, optimisers.values(), len(cases), batch_size, load, loss_of, _MAX_GRADIENT_NORM
        )
        return Trained(dict.fromkeys(self._shared_parts, work.examples))

    def score(
        self, prepared: SiteViews, split: Split, calibration: Json, min_patients: int
    ) -> Scores:
        cases = prepared.data.of(split)
        found, descriptors = self._detect(prepared, cases)
        truths = [TrueBoxes(case.patient, *self._boxes(case)) for case in cases]
        at_site = self._labelled(prepared.data.labelled)
        labelled = {n: name for n, name in enumerate(self.classes) if at_site[n]}
        thresholds = thresholds_of(calibration, self.classes)
        # A search needs the thresholds, which validation is there to choose.
        if split != "val":
            search = PoseSearch(self.model, thresholds, MIN_SCORE)
            for n, case in enumerate(cases):
                best = search.best(found[n], descriptors[n], partial(prepared.frame, case))
                found[n], descriptors[n] = best.detections, best.descriptor
        scores = score_detections(found, truths, labelled, thresholds, min_patients)
        review = DetectReview(cases, found, truths, labelled, thresholds, scores.metrics)
        scores = replace(scores, review=review)
        return scores.with_familiarity(
            torch.stack(descriptors), prepared.data.patients(split), calibration
        )

    def audit(self, prepared: SiteViews, outputs: Collection[str]) -> Agreement | None:
        cases = spread(
            [case for case in prepared.data.of("train") if case.packed_boxes], audit.MAX_IMAGES
        )
        # An audit asks only whether a box is roughly in its place.
        found, _ = self._detect(prepared, cases, refine=False)
        audited, truths = [n for n, name in enumerate(self.classes) if name in outputs], []
        for case in cases:
            labels, boxes = self._boxes(case)
            kept = np.isin(labels, audited)
            truths.append(TrueBoxes(case.patient, labels[kept], boxes[kept]))
        return audit.audit(found, truths, self.classes)

    def _detect(
        self, prepared: SiteViews, cases: Sequence[BoxedCase], *, refine: bool = True
    ) -> tuple[list[Detections], list[Tensor]]:
        """Return each case's detections, and its descriptor."""
        batches = batched(cases, self.model.images_at_once, strict=False)
        outputs = [self.model.detect(prepared.views(batch), refine=refine) for batch in batches]
        return [image for found, _ in outputs for image in found], [
            row for _, rows in outputs for row in rows
        ]

    def _labelled(self, classes: Sequence[str]) -> list[bool]:
        at_site = {plain_name(name) for name in classes}
        return [name in at_site for name in self._numbers]

    def _boxes(self, case: BoxedCase) -> tuple[np.typing.NDArray[np.int64], Array]:
        """Return class numbers and corners, sorted by number so that spelling has no effect."""
        numbered = ((self._numbers.get(plain_name(box.label)), *box[1:]) for box in case.boxes)
        rows = np.array(sorted(row for row in numbered if row[0] is not None), float).reshape(-1, 5)
        return rows[:, 0].astype(np.int64), rows[:, 1:]
