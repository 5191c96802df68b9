"""Encode a report as one feature vector."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from wardround.core.errors import InputError
from wardround.core.task import Json
from wardround.encoders.library import load_model, load_tokenizer, output_width
from wardround.encoders.pretrained import Pretrained
from wardround.tasks.classify.options import ClassifyOptions
from wardround.tasks.classify.reports.foreign_reports import (
    EXAMPLES,
    finding_margin,
    is_multilingual,
)
from wardround.tasks.classify.reports.report_reading import ReportReader, whole_words

_MAX_TOKENS = 512
_BATCH = 32
# A stop between digits is a decimal point. A line that starts in lower case continues the last.
SENTENCE_END = re.compile(r"(?<!\d)\.|\.(?!\d)|[;!?。]|\n\s*(?=[-*•A-Z\n])")
WORD = re.compile(r"[^\W\d]{2}")


def text_width(source: Pretrained, options: ClassifyOptions, labels: int) -> int:
    return output_width(source) + (labels if options.text_pooling == "sentences" else 0)


def can_read_stances(source: Pretrained, options: ClassifyOptions) -> bool:
    """Whether the English rules apply. A multilingual encoder implies other languages."""
    if options.text_pooling != "sentences":
        return False
    return not is_multilingual(whole_words(load_tokenizer(source).get_vocab()))


def reads_stances(plan: Json) -> bool:
    """Whether the model reads reports by rules. A stored plan of format 1 has no such key."""
    return bool(plan.get("stances"))


def sentences_of(report: str) -> list[str]:
    pieces = (" ".join(piece.split()) for piece in SENTENCE_END.split(report))
    return [piece for piece in pieces if WORD.search(piece)] or [report]


class TextEncoder(nn.Module):
    def __init__(self, source: Pretrained, options: ClassifyOptions, plan: Json) -> None:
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
        vocabulary = whole_words(self._tokenizer.get_vocab())
        self.reader = ReportReader(plan["labels"], vocabulary)
        self.is_multilingual = is_multilingual(vocabulary)
        #: If false, how far a report affirms each label is judged from its vectors, not by rules.
        self.has_stances = reads_stances(plan)
        names = [label.replace("_", " ").lower() for label in plan["labels"]]
        self._names = [*names, *(f"no {name}" for name in names)]

    def forward(self, reports: Sequence[str]) -> Tensor:
        if self._pooling != "sentences":
            return self.embed(reports)
        by_report = [sentences_of(report) for report in reports]
        if self.has_stances:
            means = torch.stack([group.mean(0) for group in self._embed_each(by_report)])
            stances = means.new_tensor([self.reader.stances(report) for report in reports])
            return torch.cat([means, stances], 1)
        names, *per_report = self._embed_each([self._names, *by_report])
        return torch.stack([self.report_features(group, names) for group in per_report])

    def state_findings(self, reports: Sequence[str]) -> list[bool]:
        """Return whether each text states a finding. One that does not must not pass as normal."""
        verdicts = [self.reader.states_a_finding(report) for report in reports]
        foreign = [n for n, report in enumerate(reports) if not self.reader.is_english(report)]
        if self.is_multilingual and foreign:
            texts = [EXAMPLES, *(sentences_of(reports[n]) for n in foreign)]
            examples, *per_report = self._embed_each(texts)
            for number, group in zip(foreign, per_report, strict=True):
                verdicts[number] = bool(finding_margin(group, examples) > 0)
        return verdicts

    def embed_names(self) -> Tensor:
        """Embed each label's name, and then each name with "no" before it."""
        return self.embed(self._names)

    def report_features(self, vectors: Tensor, names: Tensor) -> Tensor:
        """Combine the vectors of one report's texts into its features, without the stances."""
        if self._pooling != "sentences" or self.has_stances:
            return vectors.mean(0)
        sentences, (affirmed, denied) = F.normalize(vectors), F.normalize(names).chunk(2)
        # "Effusion" and "no effusion" lie close together: their difference tells them apart.
        mentions = (sentences[:, None] * (affirmed - denied)).sum(-1).amax(0)
        return torch.cat([sentences.mean(0), mentions])

    def tokens(self, texts: Sequence[str]) -> Any:
        return self._tokenizer(
            texts, padding=True, truncation=True, max_length=self._limit, return_tensors="pt"
        )

    def tokenizer_json(self) -> str:
        self.tokens([""])  # this call turns on the tokenizer's truncation and padding
        return str(self._tokenizer.backend_tokenizer.to_str())

    def pooled(self, tokens: Mapping[str, Tensor]) -> Tensor:
        hidden: Tensor = self.network(**tokens).last_hidden_state.float()
        if self._pooling == "cls":
            return hidden[:, 0]
        mask = tokens["attention_mask"][..., None]
        return (hidden * mask).sum(1) / mask.sum(1)

    def _embed_each(self, groups: Sequence[Sequence[str]]) -> list[Tensor]:
        """Embed each group of texts. A text that is in several groups is encoded once."""
        texts = dict.fromkeys(text for group in groups for text in group)
        vectors = dict(zip(texts, self.embed(list(texts)), strict=True))
        return [torch.stack([vectors[text] for text in group]) for group in groups]

    def embed(self, texts: Sequence[str]) -> Tensor:
        """Embed the texts in batches of similar length, so that little work goes into padding."""
        order = sorted(range(len(texts)), key=lambda index: len(texts[index]))
        vectors = []
        for start in range(0, len(order), _BATCH):
            tokens = self.tokens([texts[index] for index in order[start : start + _BATCH]])
            self.cuts += int((tokens["attention_mask"].sum(1) == self._limit).sum())
            vectors.append(self.pooled(tokens.to(self.network.device)))
        return torch.cat(vectors)[torch.tensor(order).argsort()]
