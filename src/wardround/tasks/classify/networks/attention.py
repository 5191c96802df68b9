"""P-FIN as published: a transformer imputer, a gate, and attention in both directions."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.optim import Adam, Optimizer

from wardround.tasks.classify.networks.common import RARE_LOGIT, Network, Output, masked_bce
from wardround.tasks.classify.networks.scaling import Scaling
from wardround.tasks.classify.options import ClassifyOptions

_WIDTH, _HEADS = 256, 4
_LEARNING_RATE = 1e-4
# With less, the imputer learns a few hundred reports by heart, and its variance is far too small.
_IMPUTER_DROPOUT = 0.8
_TYPICAL_PAIRS = 32


def _rescaled(vectors: Tensor) -> Tensor:
    """Give each vector a mean square of 1, but do not blow up one that is next to zero."""
    return vectors * (vectors.square().mean(1, keepdim=True) + 0.01).rsqrt()


def _mlp() -> nn.Sequential:
    return nn.Sequential(nn.Linear(_WIDTH, _WIDTH), nn.GELU(), nn.Linear(_WIDTH, _WIDTH))


class EncoderLayer(nn.Module):
    """A transformer encoder layer that computes only its first `outputs` tokens."""

    def __init__(self, outputs: int) -> None:
        super().__init__()
        self.outputs = outputs
        self.query, self.key_value = nn.Linear(_WIDTH, _WIDTH), nn.Linear(_WIDTH, 2 * _WIDTH)
        self.out, self.attention_norm = nn.Linear(_WIDTH, _WIDTH), nn.LayerNorm(_WIDTH)
        self.mlp_in, self.mlp_out = nn.Linear(_WIDTH, 2 * _WIDTH), nn.Linear(2 * _WIDTH, _WIDTH)
        self.mlp_norm = nn.LayerNorm(_WIDTH)

    def forward(self, tokens: Tensor) -> Tensor:
        kept = tokens[:, : self.outputs].contiguous()
        query = self.query(kept).unflatten(-1, (1, _HEADS, -1))
        key, value = self.key_value(tokens)[:, None].unflatten(-1, (2, _HEADS, -1)).unbind(3)
        # With two tokens, plain products are several times quicker than an attention kernel.
        weights = ((query * key).sum(-1, keepdim=True) / math.sqrt(_WIDTH / _HEADS)).softmax(2)
        mixed = self.attention_norm(kept + self.out((weights * value).sum(2).flatten(2)))
        output: Tensor = self.mlp_norm(mixed + self.mlp_out(self.mlp_in(mixed).relu()))
        return output


class TransformerImputer(nn.Module):
    def __init__(self, *, probabilistic: bool) -> None:
        super().__init__()
        self.entry = nn.Sequential(nn.Linear(_WIDTH, _WIDTH), nn.LayerNorm(_WIDTH), nn.GELU())
        self.query = nn.Parameter(torch.randn(_WIDTH) * 0.02)
        self.layers = nn.Sequential(EncoderLayer(outputs=2), EncoderLayer(outputs=1))
        self.mean = _mlp()
        self.log_variance = _mlp() if probabilistic else None

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor | None]:
        token = self.layers(torch.stack([self.query.expand_as(image), self.entry(image)], 1))[:, 0]
        if self.log_variance is None:
            return self.mean(token), None
        return self.mean(token), self.log_variance(token).clamp(-20, 10).exp()


class SingleTokenAttention(nn.Module):
    """Cross-attention to one token. Its weight is always 1, so no query or key is needed."""

    def __init__(self) -> None:
        super().__init__()
        self.value, self.out = nn.Linear(_WIDTH, _WIDTH), nn.Linear(_WIDTH, _WIDTH)
        self.norm = nn.LayerNorm(_WIDTH)

    def forward(self, token: Tensor, context: Tensor) -> Tensor:
        attended: Tensor = self.norm(token + self.out(self.value(context)))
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
        if options.standardised_attention:
            # The bias could not get there at the paper's rate. A constant stand-in for the report
            # would take its place, and a real report would then make every finding likely.
            nn.init.constant_(self.fusion.classifier.bias, RARE_LOGIT)
        if options.imputes:
            self.imputer = TransformerImputer(probabilistic=options.missing_text == "probabilistic")

    def embed_image(self, features: Tensor) -> Tensor:
        return self._embed(features, self.image_scaling, self.image)

    def embed_text(self, features: Tensor) -> Tensor:
        return self._embed(features, self.text_scaling, self.text)

    def _embed(self, features: Tensor, scaling: Scaling, projection: nn.Module) -> Tensor:
        if not self.options.standardised_attention:
            return F.normalize(projection(features))
        # With a mean square of 1, a variance of 1 means that the image says nothing of a feature.
        # At unit length no calibrated variance exceeds 1/256, and the gate would always be open.
        return _rescaled(projection(scaling(features)))

    def typical_images(self) -> Tensor:
        mean = super().typical_images()
        if not self.options.standardised_attention:
            return mean
        # The mean image is projected to zero, which no real one is. Take a fixed spread about it.
        noise = torch.randn(
            _TYPICAL_PAIRS, mean.shape[1], generator=torch.Generator().manual_seed(0)
        )
        return mean + torch.cat([noise, -noise]).to(mean) * self.image_scaling.spread

    def impute(self, image: Tensor) -> tuple[Tensor, Tensor | None]:
        if self.options.standardised_attention:
            # Detached, or the image's projection would learn the reports by heart instead.
            image = F.dropout(image.detach(), _IMPUTER_DROPOUT, self.imputer.training)
        return super().impute(image)

    def as_text(self, imputed: Tensor) -> Tensor:
        return _rescaled(imputed) if self.options.standardised_attention else imputed

    def gate(self, variance: Tensor) -> Tensor:
        return torch.sigmoid(-variance.log())

    def label_loss(self, output: Output, has_report: Tensor, values: Tensor) -> Tensor:
        return masked_bce(output.logits, values) / values.shape[1]

    def optimisers(self) -> dict[str, Optimizer]:
        rate = self.options.learning_rate or _LEARNING_RATE
        return {"all": Adam(self.parameters(), rate, fused=True)}
