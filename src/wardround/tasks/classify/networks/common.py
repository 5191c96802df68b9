"""What both networks share: filling in a missing report, and the losses."""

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
#: Where each label's logit starts, since most findings are rare.
RARE_LOGIT = -2.0


@dataclass(frozen=True)
class Output:
    """A network's output for a batch. `imputed` and `variance` are None if it predicts none."""

    #: These use a case's report if it has one.
    logits: Tensor
    image_only_logits: Tensor
    strangeness: Tensor
    text: Tensor
    imputed: Tensor | None
    variance: Tensor | None


def beta_nll(imputed: Tensor, variance: Tensor, true: Tensor, weights: Tensor | int = 1) -> Tensor:
    nll = variance.log() / 2 + (true - imputed) ** 2 / (2 * variance)
    return (variance.detach() ** _BETA * nll * weights).mean()


def masked_bce(logits: Tensor, values: Tensor) -> Tensor:
    """Binary cross-entropy, summed over the known labels and averaged over the cases."""
    targets = values.clamp(min=0).float()
    losses = F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return (losses * (values != UNKNOWN)).sum() / max(len(values), 1)


class Network(nn.Module, ABC):
    """The base of both networks. Each child module is one part of the federated model."""

    #: The parts that only reports can train.
    text_parts: tuple[str, ...]
    image: nn.Module
    imputer: nn.Module
    fusion: nn.Module

    def __init__(self, options: ClassifyOptions, image_width: int, text_width: int) -> None:
        super().__init__()
        self.options = options
        scaling = Scaling if options.feature_scaling == "standard" else DirectionScaling
        self.image_scaling, self.text_scaling = scaling(image_width), scaling(text_width)

    @abstractmethod
    def embed_image(self, features: Tensor) -> Tensor: ...

    @abstractmethod
    def embed_text(self, features: Tensor) -> Tensor: ...

    @abstractmethod
    def gate(self, variance: Tensor) -> Tensor: ...

    @abstractmethod
    def label_loss(self, output: Output, has_report: Tensor, values: Tensor) -> Tensor: ...

    @abstractmethod
    def optimisers(self) -> dict[str, Optimizer]: ...

    def typical_images(self) -> Tensor:
        """Return features whose mean logits are those of a usual training image."""
        return self.image_scaling.mean[None]

    def impute(self, image: Tensor) -> tuple[Tensor, Tensor | None]:
        mean, variance = self.imputer(image)
        return mean, variance

    def as_text(self, imputed: Tensor) -> Tensor:
        """Make an imputed mean fit to stand in for a report's embedding."""
        return imputed

    def forward(self, features: Features) -> Output:
        method, has_report = self.options.missing_text, features.has_report
        if (any_report := features.any_report) is None:
            any_report = torch.compiler.is_exporting() or bool(has_report.any())
        image = self.embed_image(features.image)
        strangeness = self.image_scaling.strangeness(features.image.detach())
        if self.options.network == "attention":  # the paper does not scale the variance
            strangeness = torch.ones_like(strangeness)
        imputed = variance = None
        # The text embedding and the imputer learn only from batches that have a real report.
        with torch.set_grad_enabled(any_report and torch.is_grad_enabled()):
            text = self.embed_text(features.text)
            if self.options.imputes:
                imputed, variance = self.impute(image)
        if method == "mean":
            stand_in = self.embed_text(self.text_scaling.mean[None])
        elif imputed is None:
            stand_in = 0 * text
        elif variance is None:
            stand_in = self.as_text(imputed)
        else:
            variance = variance * strangeness[:, None]
            stand_in = self.gate(variance) * self.as_text(imputed)
        logits = without = self.fusion(image, stand_in.detach().expand_as(text), real=False)
        if any_report:
            logits = torch.where(has_report[:, None], self.fusion(image, text, real=True), without)
        return Output(logits, without, strangeness, text, imputed, variance)

    def loss(self, output: Output, has_report: Tensor, values: Tensor) -> Tensor:
        loss = self.label_loss(output, has_report, values)
        if output.imputed is None or output.logits is output.image_only_logits:  # no report
            return loss
        # The target is detached, or it would learn to be easy to impute, and collapse.
        imputed, true = output.imputed, output.text.detach()
        # These make a mean one over the cases with a report. Picking those would make a GPU wait.
        weights = (has_report / has_report.float().mean())[:, None]
        if output.variance is None:
            return loss + ((imputed - true).square() * weights).mean()
        return loss + beta_nll(imputed, output.variance, true, weights)
