"""The default network: it adds the report's evidence for each label to the image's.

It is linear, because a few hundred reports cannot train more. Features are standardised, so an
imputed feature with a variance of 1 is one about which the image says nothing.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim import SGD, Adam, Optimizer

from wardround.tasks.classify.labels.columns import UNKNOWN, means_normal
from wardround.tasks.classify.networks.common import RARE_LOGIT, Network, Output, masked_bce
from wardround.tasks.classify.options import ClassifyOptions
from wardround.tasks.classify.reports.report_reading import has_known_wordings


class _Rates(NamedTuple):
    image: float
    bias_share: float
    text_share: float


# Learning rates for each feature scaling. Features have unit length, so the loss's curvature is at
# most 1/4, and rates up to 8 are stable. "direction" is for differential privacy: there the bias
# and the text learn slowly, which leaves most of the clipping bound to the image's weights.
_RATES = {"standard": _Rates(8.0, 1 / 4, 1.0), "direction": _Rates(3.3, 1 / 16, 1 / 16)}
_IMPUTER_RATE = 0.01
_IMPUTER_WIDTH = 32
# The variance of the Gaussian prior on each weight, for features of unit length.
_IMAGE_PRIOR, _PEAKS_PRIOR, _TEXT_PRIOR = 1.0, 2.0, 4.0
# The initial weight of a mention: if it is judged from vectors, and if it is read by rules.
_MENTION_GAIN, _STANCE_GAIN = 0.5, 1.5
# Text features are clipped here, so that an unusual report cannot dominate the logits.
_MAX_DEVIATIONS = 8


class ImageEvidence(nn.Module):
    mixing: Tensor | None

    def __init__(self, width: int, labels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(labels, width))
        self.bias = nn.Parameter(torch.full((labels,), RARE_LOGIT))
        self.register_buffer("mixing", None, persistent=False)

    def share_between(self, labels: Sequence[str]) -> None:
        """Double the weights' common component, so that a rare finding learns from the others."""
        signs = torch.tensor([-1.0 if means_normal(n) else 1.0 for n in labels])
        self.mixing = torch.eye(len(labels)) + signs.outer(signs) / len(labels)

    def forward(self, features: Tensor) -> Tensor:
        return F.linear(features / math.sqrt(features.shape[1]), self._mixed(), self.bias)

    def reach(self) -> Tensor:
        """Return how far images move each label's logit, beside the other labels'."""
        lengths: Tensor = self._mixed().detach().norm(dim=1) + 1e-6
        return (lengths / lengths.mean()).clamp(1 / 2, 2)

    def _mixed(self) -> Tensor:
        return self.weight if self.mixing is None else self.mixing @ self.weight


class ReportEvidence(nn.Module):
    heeds_vectors: Tensor

    def __init__(self, width: int, labels: int, *, has_mentions: bool) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(labels, width))
        self.bias = nn.Parameter(torch.zeros(labels))
        # The last features say how much the report affirms each label. They count from the start,
        # so that a label too rare to learn from is still read.
        self.mention_gain = nn.Parameter(torch.zeros(labels)) if has_mentions else None
        self._initial_gain = _MENTION_GAIN
        self.register_buffer("heeds_vectors", torch.ones(labels, 1), persistent=False)

    def use_stances(self, labels: Sequence[str], *, exclusively: bool) -> None:
        """Take mentions from the rule-based report reader.

        If `exclusively`, labels that the rules know ignore the sentence vectors. These are close
        for all findings, so with few reports "large pneumothorax" would count for an effusion too.
        """
        self._initial_gain = _STANCE_GAIN
        if exclusively:
            self.heeds_vectors = torch.tensor([[float(not has_known_wordings(n))] for n in labels])

    def forward(self, image_logits: Tensor, text: Tensor, *, real: bool) -> Tensor:
        evidence = F.linear(text / math.sqrt(text.shape[1]), self.weight * self.heeds_vectors)
        if self.mention_gain is not None:
            mentions = text[:, -len(self.bias) :]
            evidence = evidence + mentions * (self._initial_gain + self.mention_gain / 4)
        # The other side is detached, so that neither the image nor the text relies on the other.
        if real:
            return image_logits.detach() + evidence + self.bias
        return image_logits + evidence.detach()


class FindingsImputer(nn.Module):
    """Imputes from the image's logits, which every site trains. It would overfit raw features."""

    def __init__(self, labels: int, width: int, *, probabilistic: bool) -> None:
        super().__init__()
        self.hidden = nn.Sequential(nn.Linear(labels, _IMPUTER_WIDTH), nn.Tanh())
        self.mean = nn.Linear(_IMPUTER_WIDTH, width)
        # The log variance is a term for each feature, plus one for all that depends on the image.
        self.log_variance = nn.Parameter(torch.zeros(width))
        self.log_scale = nn.Linear(_IMPUTER_WIDTH, 1) if probabilistic else None
        for layer in filter(None, (self.mean, self.log_scale)):
            nn.init.zeros_(layer.weight)
            nn.init.zeros_(layer.bias)

    def forward(self, image_logits: Tensor) -> tuple[Tensor, Tensor | None]:
        hidden = self.hidden(image_logits.detach().sigmoid())
        mean = self.mean(hidden / math.sqrt(_IMPUTER_WIDTH))
        if self.log_scale is None:
            return mean, None
        return mean, (self.log_variance + self.log_scale(hidden)).exp()


class AdditiveNetwork(Network):
    text_parts = ("fusion", "imputer")

    def __init__(
        self, options: ClassifyOptions, image_width: int, text_width: int, labels: int
    ) -> None:
        super().__init__(options, image_width, text_width)
        self.image = ImageEvidence(image_width, labels)
        has_mentions = options.reads_reports and options.text_pooling == "sentences"
        self.fusion = ReportEvidence(text_width, labels, has_mentions=has_mentions)
        if options.imputes:
            probabilistic = options.missing_text == "probabilistic"
            self.imputer = FindingsImputer(labels, text_width, probabilistic=probabilistic)

    def embed_image(self, features: Tensor) -> Tensor:
        logits: Tensor = self.image(self.image_scaling(features))
        return logits

    def embed_text(self, features: Tensor) -> Tensor:
        standardised: Tensor = self.text_scaling(features)
        return standardised.clamp(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)

    def gate(self, variance: Tensor) -> Tensor:
        """Return the share of each feature's variance that the image explains."""
        return (1 - variance).clamp(min=0)

    def label_loss(self, output: Output, has_report: Tensor, values: Tensor) -> Tensor:
        """Train every case without its report too, so that the model serves sites without any."""
        loss = masked_bce(output.image_only_logits, values)
        if output.logits is output.image_only_logits:  # no report was read
            return loss
        return loss + masked_bce(output.logits, values.where(has_report[:, None], UNKNOWN))

    def optimisers(self) -> dict[str, Optimizer]:
        """Use plain SGD for the evidence: Adam would amplify a site's noise on a rare label."""
        rates, groups = _RATES[self.options.feature_scaling], []
        rate = self.options.learning_rate or rates.image
        image_prior = _PEAKS_PRIOR if self.options.image_pooling == "peaks" else _IMAGE_PRIOR
        sides = (
            (self.image, self.image_scaling, image_prior, 1.0),
            (self.fusion, self.text_scaling, _TEXT_PRIOR, rates.text_share),
        )
        for part, scaling, prior, side_share in sides:
            # The prior weighs less the more cases the whole study has.
            decay = 1 / (prior * max(int(scaling.count), 20))
            for name, parameter in part.named_parameters():
                share = rates.bias_share if name == "bias" else side_share
                group = {"params": [parameter], "peak": rate * share}
                group["weight_decay"] = 0.0 if name == "bias" else decay
                groups.append(group | {"clip_weight": math.sqrt(share)})
        optimisers: dict[str, Optimizer] = {"evidence": SGD(groups)}
        if self.options.imputes:
            group = {"params": self.imputer.parameters(), "peak": _IMPUTER_RATE}
            optimisers["imputer"] = Adam([group])
        return optimisers
