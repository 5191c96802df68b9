"""A report as one vector."""

import re
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wardround.core.errors import InputError
from wardround.encoders.library import load_model, load_tokenizer, output_width
from wardround.encoders.pretrained import Pretrained
from wardround.tasks.classify.options import ClassifyOptions

_MAX_TOKENS = 512
_BATCH = 32
# A stop between digits is a decimal point, and a new line in lower case is a wrapped one.
_SENTENCE_END = re.compile(r"(?<!\d)\.|\.(?!\d)|[;!?。]|\n\s*(?=[-*•A-Z\n])")


def text_width(source: Pretrained, options: ClassifyOptions, labels: int) -> int:
    return output_width(source) + (labels if options.text_pooling == "sentences" else 0)


def sentences_of(report: str) -> list[str]:
    pieces = (" ".join(piece.split()) for piece in _SENTENCE_END.split(report))
    return [piece for piece in pieces if re.search(r"[^\W\d]{2}", piece)] or [report]


class TextEncoder(nn.Module):
    def __init__(self, source: Pretrained, options: ClassifyOptions, labels: Sequence[str]) -> None:
        super().__init__()
        self.network = load_model(source)
        if self.network.main_input_name != "input_ids":
            raise InputError(f"{source.name} is not a text encoder.")
        #: How many texts have been longer than the encoder takes.
        self.cuts = 0
        self._tokenizer = load_tokenizer(source)
        self._limit = min(
            _MAX_TOKENS,
            self._tokenizer.model_max_length,
            source.config.get("max_position_embeddings", _MAX_TOKENS),
        )
        self._pooling = options.text_pooling
        self._names = [label.replace("_", " ").lower() for label in labels]

    def forward(self, reports: Sequence[str]) -> Tensor:
        if self._pooling != "sentences":
            return self._embed(reports)
        by_report = [sentences_of(report) for report in reports]
        denials = [f"no {name}" for name in self._names]
        texts = dict.fromkeys([*self._names, *denials, *(s for own in by_report for s in own)])
        vectors = dict(zip(texts, F.normalize(self._embed(list(texts))), strict=True))
        # "Effusion" and "no effusion" lie close together: their difference tells them apart.
        affirming = torch.stack(
            [vectors[n] - vectors[d] for n, d in zip(self._names, denials, strict=True)]
        )
        rows = []
        for own in by_report:
            sentences = torch.stack([vectors[sentence] for sentence in own])
            mentions = (sentences[:, None] * affirming).sum(-1).amax(0)
            rows.append(torch.cat([sentences.mean(0), mentions]))
        return torch.stack(rows)

    def _embed(self, texts: Sequence[str]) -> Tensor:
        """In batches of like length, so that little work goes into padding."""
        order = sorted(range(len(texts)), key=lambda index: len(texts[index]))
        vectors = []
        for start in range(0, len(order), _BATCH):
            batch = [texts[index] for index in order[start : start + _BATCH]]
            tokens = self._tokenizer(
                batch, padding=True, truncation=True, max_length=self._limit, return_tensors="pt"
            )
            present = tokens.to(self.network.device)["attention_mask"][..., None]
            self.cuts += int((present.sum(1) == self._limit).sum())
            hidden = self.network(**tokens).last_hidden_state.float()
            vectors.append(
                hidden[:, 0]
                if self._pooling == "cls"
                else (hidden * present).sum(1) / present.sum(1)
            )
        return torch.cat(vectors)[torch.tensor(order).argsort()]
