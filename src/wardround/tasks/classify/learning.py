"""How the classifier trains and is scored at a site."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import batched, compress

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Adam, Optimizer

from wardround.core.cache import Cache
from wardround.core.errors import Remarks
from wardround.core.familiarity import Familiarity, is_unfamiliar
from wardround.core.faults import Agreement
from wardround.core.privacy.dp_sgd import NoisySum, PrivateWork, by_patient
from wardround.core.progress import Progress
from wardround.core.runtime import Runtime
from wardround.core.task import Json, Learner, Scores, Sharing, Split, Trained
from wardround.core.work import LocalWork
from wardround.imaging.drawing import spread
from wardround.imaging.label_names import compare_names, plain_name
from wardround.tasks.classify import audit
from wardround.tasks.classify.conformal import MODES, UNITS_KEY, Limits, Rule, Scale
from wardround.tasks.classify.coverage import TrueLabels
from wardround.tasks.classify.data import ClassifyData, ReportedCase
from wardround.tasks.classify.features import NO_REPORT, Encoders, Features
from wardround.tasks.classify.image_encoder import descriptors_of
from wardround.tasks.classify.labels.columns import UNKNOWN
from wardround.tasks.classify.metrics import Scorer
from wardround.tasks.classify.networks.additive import (
    AdditiveNetwork,
    ImageEvidence,
    ReportEvidence,
)
from wardround.tasks.classify.networks.attention import AttentionNetwork
from wardround.tasks.classify.networks.common import Network, Output
from wardround.tasks.classify.networks.scaling import DirectionScaling
from wardround.tasks.classify.operating_points import OperatingPoints
from wardround.tasks.classify.options import ClassifyOptions
from wardround.tasks.classify.reports.text_encoder import reads_stances
from wardround.tasks.classify.review import ClassifyReview, coverage_plots

_SCORING_BATCH = 32
_ENCODER_RATE, _ADAPTER_RATE = 1e-5, 3e-4
# The shares of a site's privacy budget that are spent on the mean image and text features.
_IMAGE_SHARE, _TEXT_SHARE = 0.25, 0.1
_SCALINGS = ("image_scaling", "text_scaling")


@dataclass(frozen=True)
class PreparedCases:
    data: ClassifyData
    values: Tensor
    cache: Cache


class ClassifyLearner(Learner[ClassifyData, PreparedCases]):
    def __init__(self, options: ClassifyOptions, plan: Json, runtime: Runtime) -> None:
        self.labels: list[str] = plan["labels"]
        self.options, self.encoders = options, Encoders(options, plan, runtime)
        self._device, self._has_stances = runtime.device, reads_stances(plan)
        network_type = AdditiveNetwork if options.network == "additive" else AttentionNetwork
        self.network: Network = network_type(
            options, plan["image_width"], plan["text_width"], len(self.labels)
        )
        if options.shared_evidence and isinstance(self.network.image, ImageEvidence):
            self.network.image.share_between(self.labels)
        if self._has_stances and isinstance(self.network.fusion, ReportEvidence):
            self.network.fusion.use_stances(self.labels, exclusively=not options.train_encoders)
        self.network.to(runtime.device)
        self.model = nn.ModuleDict(dict(self.network.named_children()))
        if options.train_encoders:
            self.model["image_encoder"] = self.encoders.image
            if options.reads_reports:
                self.model["text_encoder"] = self.encoders.text
        if options.adapter_rank:
            self.model["adapters"] = self.encoders.image.add_adapters(options.adapter_rank)
        self.parts: dict[str, Sharing] = dict.fromkeys(self.model, "shared")
        self._encoder_parts = [self.model[part] for part in self.parts if part.endswith("_encoder")]
        self._text_parts = sorted(self.parts.keys() & {*self.network.text_parts, "text_encoder"})

    def optimisers(self) -> dict[str, Optimizer]:
        optimisers = self.network.optimisers()
        if weights := [weight for part in self._encoder_parts for weight in part.parameters()]:
            optimisers["encoders"] = Adam(weights, _ENCODER_RATE, fused=True)
        if self.options.adapter_rank:
            adapters = self.model.get_submodule("adapters")
            group = {"params": adapters.parameters(), "peak": _ADAPTER_RATE}
            optimisers["adapters"] = Adam([group], fused=True)
        return optimisers

    def prepare(self, data: ClassifyData, cache: Cache, progress: Progress) -> PreparedCases:
        compare_names(self.labels, data.labels, progress)
        data = self._without_empty_reports(data, cache, progress)
        self.encoders.fill(cache, data.cases, progress)
        return PreparedCases(data, torch.from_numpy(data.values_of(self.labels)), cache)

    @torch.no_grad()
    def sums(self, prepared: PreparedCases, min_patients: int) -> dict[str, Tensor]:
        cases = self._training_cases(prepared, min_patients)
        enough = cases if _count_patients(cases) >= min_patients else []
        images = (features.image for features in self._batches(enough, prepared))
        sums = {"image": self.network.image_scaling.sums(images)}
        if self.options.reads_reports:
            texts = (f.text for f in self._batches([c for c in cases if c.report], prepared))
            sums["text"] = self.network.text_scaling.sums(texts)
        return sums

    @torch.no_grad()
    def private_sums(
        self, prepared: PreparedCases, min_patients: int, noisy_sum: NoisySum
    ) -> dict[str, Tensor]:
        def each_patient(cases: Sequence[ReportedCase]) -> Iterator[list[Features]]:
            for indices in by_patient(case.patient for case in cases):
                yield list(self._batches([cases[index] for index in indices], prepared))

        image, text = self.network.image_scaling, self.network.text_scaling
        assert isinstance(image, DirectionScaling) and isinstance(text, DirectionScaling)
        cases = self._training_cases(prepared, min_patients)
        images = (torch.cat([f.image for f in batches]) for batches in each_patient(cases))
        sums = {"image": image.private_sums(images, noisy_sum, _IMAGE_SHARE), "text": text.sums([])}
        if reported := [case for case in cases if case.report]:
            texts = (torch.cat([f.text for f in batches]) for batches in each_patient(reported))
            sums["text"] = text.private_sums(texts, noisy_sum, _TEXT_SHARE)
        return sums

    def start_from(self, totals: Mapping[str, Tensor]) -> None:
        if "image" in totals:
            self.network.image_scaling.fit(totals["image"])
        if "text" in totals:
            self.network.text_scaling.fit(totals["text"])

    def untrained_parts(self, prepared: PreparedCases, min_patients: int) -> list[str]:
        reports = any(case.report for case in self._training_cases(prepared, min_patients))
        return [*_SCALINGS, *([] if reports else self._text_parts)]

    def trained_outputs(self, prepared: PreparedCases) -> list[str]:
        known = (prepared.values[prepared.data.indices("train")] != UNKNOWN).any(0)
        return list(compress(self.labels, known.tolist()))

    def train(
        self, prepared: PreparedCases, optimisers: Mapping[str, Optimizer], work: LocalWork
    ) -> Trained:
        cases = self._training_cases(prepared, work.min_patients)
        values = prepared.values[prepared.data.indices("train")]
        # DP needs no masking, and forbids it: one patient must not change another's labels.
        private = isinstance(work, PrivateWork)
        if self.options.network == "additive" and work.min_patients > 1 and not private:
            values = _mask_unique_answers(values, cases)
        for part in self._encoder_parts:
            part.eval()  # small batches would upset the pretrained normalisation
        variances: list[Tensor] = []
        reports: list[int] = []
        knows_reports, adapts = self.knows_reports, self.options.adapter_rank > 0

        def drawn(batch: list[int]) -> list[ReportedCase]:
            reports.append(sum(bool(cases[index].report) for index in batch))
            return [cases[index] for index in batch]

        def loss_on(features: Features, labels: Tensor) -> Tensor:
            output = self._run(features, knows_reports)
            if output.variance is not None and not private:
                variances.append(output.variance.detach().mean(1).sum())
            return self.network.loss(output, features.has_report, labels)

        def load(batch: list[int], rng: np.random.Generator) -> tuple[Features, Tensor]:
            return self.encoders.stored(drawn(batch), prepared.cache), values[batch]

        def loss_of(loaded: tuple[Features, Tensor]) -> Tensor:
            return loss_on(self.encoders.encoded(loaded[0], augment=adapts), loaded[1])

        def loss_of_cases(batch: list[int]) -> Tensor:
            features = self.encoders.features_of(drawn(batch), prepared.cache, augment=adapts)
            return loss_on(features, work.runtime.send(values[batch]))

        batch_size = self.options.batch_size
        if self.options.train_encoders:  # the text encoder reads strings, which `fit` cannot carry
            for batch in work.batches(len(cases), batch_size):
                work.step(optimisers.values(), loss_of_cases, batch)
        else:
            work.fit(self.model, optimisers.values(), len(cases), batch_size, load, loss_of)
        examples = dict.fromkeys(self.parts, work.examples) | dict.fromkeys(_SCALINGS, 0)
        examples |= dict.fromkeys(self._text_parts, sum(reports))
        uncertainty = float(torch.stack(variances).sum()) / work.examples if variances else None
        return Trained(examples, uncertainty)

    def score(
        self, prepared: PreparedCases, split: Split, calibration: Json, min_patients: int
    ) -> Scores:
        indices = prepared.data.indices(split)
        cases = [prepared.data.cases[index] for index in indices]
        patients, values = [case.patient for case in cases], prepared.values[indices]
        scorer = Scorer(self.labels, patients, values)
        descriptor_batches, stance_batches = [], []
        for features in self._batches(cases, prepared):
            scorer.add(self.run_network(features), features.has_report)
            descriptor_batches.append(descriptors_of(features.image, self.options).cpu())
            stance_batches.append(self.stances_in(features).cpu())
        descriptors, stances = torch.cat(descriptor_batches), torch.cat(stance_batches)
        scores, by_suffix = scorer.scores(min_patients), scorer.logits(min_patients)
        truth = TrueLabels(self.labels, patients, values.numpy(), min_patients)
        reported = torch.tensor([bool(case.report) and self.knows_reports for case in cases])
        if split == "val":
            margins = self._scale().margins(torch.stack(scorer.both_logits()[::-1], 1))
            without, with_reports = (mode.numpy() for mode in margins.unbind(1))
            evidence = truth.evidence(with_reports, without, reported.numpy())
            scores = replace(scores, evidence=evidence)
        # While a round is validated, the thresholds are yet to be chosen.
        calibrated = Limits(calibration, self.labels, self.options.error_rate).exist
        called = {}
        if scores.metrics and (calibrated or split != "val"):
            rule = self.rule(calibration, self.options.error_rate)
            unfamiliar = is_unfamiliar(Familiarity(calibration).distances(descriptors))
            for suffix, logits in by_suffix.items():
                has_report = reported & (not suffix)
                called[suffix] = rule.positives(logits, has_report).numpy()
                scores.metrics.update(truth.at_operating_points(called[suffix], suffix))
                if calibrated:
                    answers = rule.answers(logits, has_report, stances, unfamiliar)
                    scores.metrics.update(truth.coverage(answers.numpy(), suffix))
        probs = {name: t.double().sigmoid().numpy() for name, t in by_suffix.items()}
        bars = coverage_plots(scores.metrics, self.options.error_rate)
        review = ClassifyReview(
            cases, self.labels, values.numpy(), probs, min_patients, bars, called
        )
        return replace(scores, review=review).with_familiarity(descriptors, patients, calibration)

    def audit(self, prepared: PreparedCases, outputs: Collection[str]) -> Agreement | None:
        data, numbers = (
            prepared.data,
            {plain_name(name): n for n, name in enumerate(self.labels) if name in outputs},
        )
        indices = spread(data.indices("train") + data.indices("val"), audit.MAX_CASES)
        cases = [data.cases[index] for index in indices]
        read = [self.run_network(features) for features in self._batches(cases, prepared)]
        columns = [numbers[name] for name in map(plain_name, data.labels) if name in numbers]
        return audit.audit(
            [self.labels[column] for column in columns],
            prepared.values[indices][:, columns].numpy(),
            torch.cat([output.image_only_logits for output in read])[:, columns].cpu().numpy(),
            torch.cat([output.logits for output in read])[:, columns].cpu().numpy(),
            np.array([case.patient for case in cases]),
        )

    def rule(self, calibration: Json, error_rate: float) -> Rule:
        scale = self._scale(own_units=bool(calibration.get(UNITS_KEY)))
        rule = Limits(calibration, self.labels, error_rate).rule(scale)
        return OperatingPoints(calibration, self.labels).added_to(rule, scale)

    def _scale(self, *, own_units: bool = True) -> Scale:
        typical = self.image_only_logits(self.network.typical_images()).mean(0).cpu()
        units = torch.ones(len(MODES), len(self.labels))
        if own_units and isinstance(self.network.image, ImageEvidence):
            units[0] = self.network.image.reach()  # a report moves all labels about equally
        return Scale(typical, units)

    def image_only_logits(self, image: Tensor) -> Tensor:
        text = self.network.text_scaling.mean.expand(len(image), -1)
        no_report = torch.zeros(len(image), dtype=torch.bool, device=self._device)
        return self.run_network(Features(image, text, no_report)).logits

    @property
    def knows_reports(self) -> bool:
        """Whether any site had reports to train on. If not, the text parts are never used."""
        return bool(self.network.text_scaling.count)

    def run_network(self, features: Features) -> Output:
        return self._run(features, self.knows_reports)

    def _run(self, features: Features, knows_reports: bool) -> Output:
        if not knows_reports:
            none = torch.zeros_like(features.has_report)
            features = features._replace(has_report=none, any_report=False)
        # The network is small, so only the encoders gain from half precision.
        with torch.autocast(self._device.type, enabled=False):
            output: Output = self.network(features)
        return output if knows_reports else replace(output, imputed=None, variance=None)

    def _without_empty_reports(
        self, data: ClassifyData, cache: Cache, progress: Progress
    ) -> ClassifyData:
        """Drop the reports that state no finding, and warn of them."""
        real = {"", *self.encoders.stating_findings((case.report for case in data.cases), cache)}
        remarks = Remarks()
        remarks.count([*{c.name: None for c in data.cases if c.report not in real}], NO_REPORT)
        for note in remarks.notes:
            progress.warn(note)
        cases = [c if c.report in real else replace(c, report="") for c in data.cases]
        return replace(data, cases=cases)

    def stances_in(self, features: Features) -> Tensor:
        """Return what each case's report says of each label, or zeros where that is not known."""
        stances = features.text[:, -len(self.labels) :]
        return stances if self._has_stances else stances.new_zeros(len(stances), len(self.labels))

    def _batches(
        self, cases: Sequence[ReportedCase], prepared: PreparedCases
    ) -> Iterator[Features]:
        for batch in batched(cases, _SCORING_BATCH, strict=False):
            yield self.encoders.features_of(batch, prepared.cache)

    def _training_cases(self, prepared: PreparedCases, min_patients: int) -> list[ReportedCase]:
        """Drop the reports if too few patients have one, since the update would reveal them."""
        cases = [case for case in prepared.data.cases if case.split == "train"]
        if 0 < _count_patients([case for case in cases if case.report]) < min_patients:
            return [replace(case, report="") for case in cases]
        return cases


def _mask_unique_answers(values: Tensor, cases: Sequence[ReportedCase]) -> Tensor:
    """Mask an answer that only one patient has: the layer's update would reveal their features."""
    values = values.clone()
    for column in values.T:
        for answer in (0, 1):
            rows = (column == answer).nonzero()[:, 0]
            if _count_patients([cases[row] for row in rows.tolist()]) == 1:
                column[rows] = UNKNOWN
    return values


def _count_patients(cases: Sequence[ReportedCase]) -> int:
    return len({case.patient for case in cases})
