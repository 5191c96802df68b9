"""Export the classifier to ONNX: one graph for the image and the answers, and one for a report."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from wardround.core.familiarity import DISTANCE, Familiarity, is_unfamiliar
from wardround.core.portable import Graph, Portable, example_beside
from wardround.core.task import Json
from wardround.tasks.classify.conformal import ANSWERS, Rule
from wardround.tasks.classify.features import Features
from wardround.tasks.classify.image_encoder import descriptors_of, to_pixels
from wardround.tasks.classify.learning import ClassifyLearner
from wardround.tasks.classify.metrics import uncertainty_of
from wardround.tasks.classify.operating_points import OperatingPoints
from wardround.tasks.classify.phantom import LABELS, draw_phantom
from wardround.tasks.classify.reports.foreign_reports import EXAMPLES, finding_margin
from wardround.tasks.classify.reports.text_encoder import SENTENCE_END, WORD, TextEncoder

_IMAGE_STEP = (
    "Take the image as 8-bit grey, as it is displayed, with bone white. Resize all of it to a "
    "square of `image_size` with Pillow's bicubic filter. Do not crop or pad."
)
_REPORT_STEPS = [
    "A text is a report only if `states_a_finding` in report_reading.py says so. If `multilingual` "
    "is true, a text for which `is_english` is false is one if its sentences, as below, give a "
    "`margin` above 0.",
    "Without a report, `report` is `report_width` zeros and `has_report` is false. With one, if "
    "`by_sentence` is true, split it at the regular expression `sentence_end`, make each run of "
    "white space one space, and keep the pieces in which `word` matches. If `by_sentence` is "
    "false, or no piece is left, the whole report is the one text.",
    "Encode the texts with tokenizer.json, which Hugging Face's `tokenizers` reads. It cuts and "
    "pads them. report.onnx turns them into one row of `report`. If `stances` is true, append what "
    "`stances` in report_reading.py gives.",
]
_LAST_STEP = "Run model.onnx. Labels are in the order of `labels`. Answers are for `error_rate`."
_REPORTS = ("The heart is enlarged. No effusion. There is a nodule in the lung.", "Clear")


def portable(learner: ClassifyLearner, calibration: Json) -> Portable:
    options, files = learner.options, example_beside(__file__)
    rule = learner.rule(calibration, options.error_rate)
    points = OperatingPoints(calibration, learner.labels)
    graphs = {"model": _main_graph(learner, rule, Familiarity(calibration))}
    constants: dict[str, Any] = {
        "labels": learner.labels,
        "answers": ANSWERS,
        "error_rate": options.error_rate,
        "operating_points": list(points.rows(rule, reads_reports=learner.knows_reports)),
        "image_size": options.image_size,
    }
    if not learner.knows_reports:
        return Portable(graphs, [_IMAGE_STEP, _LAST_STEP], constants, files)
    graphs["report"] = _report_graph(learner.encoders.text)
    files["tokenizer.json"] = learner.encoders.text.tokenizer_json().encode()
    for name in ("report_reading.py", "report_terms.py"):
        source = (Path(__file__).with_name("reports") / name).read_bytes()
        files[name] = source.replace(b"from wardround.tasks.classify.reports import", b"import")
    constants |= {
        "report_width": len(learner.network.text_scaling.mean),
        "by_sentence": options.text_pooling == "sentences",
        "sentence_end": SENTENCE_END.pattern,
        "word": WORD.pattern,
        "stances": learner.encoders.text.has_stances,
        "multilingual": learner.encoders.text.is_multilingual,
    }
    return Portable(graphs, [_IMAGE_STEP, *_REPORT_STEPS, _LAST_STEP], constants, files)


def _main_graph(learner: ClassifyLearner, rule: Rule, familiarity: Familiarity) -> Graph:
    options, network, encoder = learner.options, learner.network, learner.encoders.image
    scaling = network.text_scaling

    def run(image: Tensor, report: Tensor, has_report: Tensor) -> tuple[Tensor, ...]:
        features = encoder.of_batch(image)
        combined = Features(features, report, has_report)
        output = network(combined)
        distances = familiarity.distances(descriptors_of(features, options))
        answers = rule.answers(
            output.logits, has_report, learner.stances_in(combined), is_unfamiliar(distances)
        )
        uncertainty = uncertainty_of(output.logits, output.strangeness)
        positives = rule.positives(output.logits, has_report)
        return output.logits.sigmoid(), answers, uncertainty, distances, positives

    def run_on_image(image: Tensor) -> tuple[Tensor, ...]:
        report = torch.zeros(image.shape[0], len(scaling.mean))
        return run(image, report, torch.zeros(image.shape[0], dtype=torch.bool))

    rng, findings = np.random.default_rng(0), dict.fromkeys(LABELS, True)
    images = [to_pixels(draw_phantom(rng, findings, 1), options.image_size) for _ in range(3)]
    reports = scaling.mean + scaling.spread * torch.randn(3, len(scaling.mean))
    batch = torch.stack(images), reports, torch.tensor([True, False, True])
    inputs = {"image": "Grey values from 0 to 255"}
    if learner.knows_reports:
        inputs |= {"report": "From report.onnx, or zeros", "has_report": "Whether there is one"}
    return Graph(
        nn.ModuleList([encoder, network]),
        run if learner.knows_reports else run_on_image,
        inputs,
        {
            "probabilities": "For each image and label",
            "answers": ", ".join(f"{number} is {word}" for number, word in enumerate(ANSWERS)),
            "uncertainty": "From 0 to 1, for the image as a whole",
            "distance": DISTANCE,
            "positives": "Whether each probability is above its threshold in `operating_points`",
        },
        [tuple(t[rows] for t in batch[: len(inputs)]) for rows in (slice(2), slice(2, 3))],
        [("batch",)] * len(inputs),
    )


def _report_graph(encoder: TextEncoder) -> Graph:
    names, example_vectors = encoder.embed_names(), encoder.embed(EXAMPLES)

    def run(input_ids: Tensor, attention_mask: Tensor) -> tuple[Tensor, Tensor]:
        vectors = encoder.pooled({"input_ids": input_ids, "attention_mask": attention_mask})
        features = encoder.report_features(vectors, names)
        return features[None], finding_margin(vectors, example_vectors)[None]

    inputs = {
        "input_ids": "The tokens of one report's texts",
        "attention_mask": "1 for a token, and 0 for padding",
    }
    examples = [encoder.tokens(report.split(". ")) for report in _REPORTS]
    return Graph(
        encoder,
        run,
        inputs,
        {"report": "The report's features", "margin": "Above 0, the texts are like a finding"},
        [tuple(tokens[name] for name in inputs) for tokens in examples],
        [("texts", "tokens")] * 2,
    )
