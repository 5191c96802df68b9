"""P-FIN as published: a transformer imputer, a gate, and attention in both directions."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim import Adam, Optimizer

from wardround.tasks.classify.network import Network, Reading, masked_bce
from wardround.tasks.classify.options import ClassifyOptions

_WIDTH = 256
_LEARNING_RATE = 1e-4


def _mlp() -> nn.Sequential:
    return nn.Sequential(nn.Linear(_WIDTH, _WIDTH), nn.GELU(), nn.Linear(_WIDTH, _WIDTH))


class TransformerImputer(nn.Module):
    def __init__(self, *, probabilistic: bool) -> None:
        super().__init__()
        self.entry = nn.Sequential(nn.Linear(_WIDTH, _WIDTH), nn.LayerNorm(_WIDTH), nn.GELU())
        self.query = nn.Parameter(torch.randn(_WIDTH) * 0.02)
        self.layers = nn.Sequential(
            *(nn.TransformerEncoderLayer(_WIDTH, 4, 2 * _WIDTH, batch_first=True) for _ in range(2))
        )
        self.mean = _mlp()
        self.log_variance = _mlp() if probabilistic else None

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor | None]:
        answer = self.layers(torch.stack([self.query.expand_as(image), self.entry(image)], 1))[:, 0]
        if self.log_variance is None:
            return self.mean(answer), None
        return self.mean(answer), self.log_variance(answer).clamp(-20, 10).exp()


class SingleTokenAttention(nn.Module):
    """Cross-attention with residual and LayerNorm. Its one weight is always 1: no key matters."""

    def __init__(self) -> None:
        super().__init__()
        self.value, self.out = nn.Linear(_WIDTH, _WIDTH), nn.Linear(_WIDTH, _WIDTH)
        self.norm = nn.LayerNorm(_WIDTH)

    def forward(self, own: Tensor, other: Tensor) -> Tensor:
        attended: Tensor = self.norm(own + self.out(self.value(other)))
        return attended


class AttentionFusion(nn.Module):
    def __init__(self, labels: int) -> None:
        super().__init__()
        self.image_side, self.text_side = SingleTokenAttention(), SingleTokenAttention()
        self.join, self.classifier = nn.Linear(2 * _WIDTH, _WIDTH), nn.Linear(_WIDTH, labels)

    def forward(self, image: Tensor, text: Tensor, *, real: bool) -> Tensor:
        both = torch.cat([self.image_side(image, text), self.text_side(text, image)], 1)
        logits: Tensor = self.classifier(self.join(both))
        return logits


class AttentionNetwork(Network):
    text_parts = ("text", "imputer")

    def __init__(
        self, options: ClassifyOptions, image_width: int, text_width: int, labels: int
    ) -> None:
        super().__init__(options, image_width, text_width)
        self.image, self.text = nn.Linear(image_width, _WIDTH), nn.Linear(text_width, _WIDTH)
        self.fusion = AttentionFusion(labels)
        if options.imputes:
            self.imputer = TransformerImputer(probabilistic=options.missing_text == "probabilistic")

    def embed_image(self, features: Tensor) -> Tensor:
        return F.normalize(self.image(features))

    def embed_text(self, features: Tensor) -> Tensor:
        return F.normalize(self.text(features))

    def gate(self, variance: Tensor) -> Tensor:
        return torch.sigmoid(-variance.log())

    def label_loss(self, reading: Reading, has_report: Tensor, values: Tensor) -> Tensor:
        return masked_bce(reading.logits, values) / values.shape[1]

    def optimisers(self) -> dict[str, Optimizer]:
        return {
            "all": Adam(self.parameters(), self.options.learning_rate or _LEARNING_RATE, fused=True)
        }
