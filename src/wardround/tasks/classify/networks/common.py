"""What both networks share: how a missing report is filled in, and what they learn from."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim import Optimizer

from wardround.tasks.classify.features import Features
from wardround.tasks.classify.labels.columns import UNKNOWN
from wardround.tasks.classify.networks.scaling import DirectionScaling, Scaling
from wardround.tasks.classify.options import ClassifyOptions

_BETA = 0.5


@dataclass(frozen=True)
class Reading:
    """What a network makes of a batch. The last two are None where its method has none."""

    #: With the report where there is one, and with none at all.
    logits: Tensor
    image_only_logits: Tensor
    strangeness: Tensor
    text: Tensor
    imputed: Tensor | None
    variance: Tensor | None


def beta_nll(imputed: Tensor, variance: Tensor, true: Tensor) -> Tensor:
    nll = variance.log() / 2 + (true - imputed) ** 2 / (2 * variance)
    return (variance.detach() ** _BETA * nll).mean()


def masked_bce(logits: Tensor, values: Tensor) -> Tensor:
    """Summed over the known labels, and averaged over the cases."""
    losses = F.binary_cross_entropy_with_logits(
        logits, values.clamp(min=0).float(), reduction="none"
    )
    return (losses * (values != UNKNOWN)).sum() / max(len(values), 1)


class Network(nn.Module, ABC):
    """Its children are the parts. Subclasses say what each is, and how it is trained."""

    #: The parts that only reports can train.
    text_parts: tuple[str, ...]
    image: nn.Module
    imputer: nn.Module
    fusion: nn.Module

    def __init__(self, options: ClassifyOptions, image_width: int, text_width: int) -> None:
        super().__init__()
        self.options = options
        kind = Scaling if options.feature_scaling == "standard" else DirectionScaling
        self.image_scaling, self.text_scaling = kind(image_width), kind(text_width)

    @abstractmethod
    def embed_image(self, features: Tensor) -> Tensor: ...

    @abstractmethod
    def embed_text(self, features: Tensor) -> Tensor: ...

    @abstractmethod
    def gate(self, variance: Tensor) -> Tensor: ...

    @abstractmethod
    def label_loss(self, reading: Reading, has_report: Tensor, values: Tensor) -> Tensor: ...

    @abstractmethod
    def optimisers(self) -> dict[str, Optimizer]: ...

    def forward(self, features: Features) -> Reading:
        method, has_report = self.options.missing_text, features.has_report
        any_report = torch.compiler.is_exporting() or bool(has_report.any())
        image = self.embed_image(features.image)
        strangeness = self.image_scaling.strangeness(features.image.detach())
        if self.options.network == "attention":  # the paper's variance is as predicted
            strangeness = torch.ones_like(strangeness)
        imputed = variance = None
        # Whatever stands for a report learns only where there are real ones.
        with torch.set_grad_enabled(any_report and torch.is_grad_enabled()):
            text = self.embed_text(features.text)
            if self.options.imputes:
                imputed, variance = self.imputer(image)
        if imputed is None:
            stand_in = (
                self.embed_text(self.text_scaling.mean[None]) if method == "mean" else 0 * text
            )
        elif variance is None:
            stand_in = imputed
        else:
            variance = variance * strangeness[:, None]
            stand_in = self.gate(variance) * imputed
        logits = without = self.fusion(image, stand_in.detach().expand_as(text), real=False)
        if any_report:
            logits = torch.where(has_report[:, None], self.fusion(image, text, real=True), without)
        return Reading(logits, without, strangeness, text, imputed, variance)

    def loss(self, reading: Reading, has_report: Tensor, values: Tensor) -> Tensor:
        loss = self.label_loss(reading, has_report, values)
        if reading.imputed is None or not has_report.any():
            return loss
        # A target that could move would learn to be easy to impute, and collapse.
        imputed, true = reading.imputed[has_report], reading.text[has_report].detach()
        if reading.variance is None:
            return loss + F.mse_loss(imputed, true)
        return loss + beta_nll(imputed, reading.variance[has_report], true)
