"""Classify a radiograph with the exported model: python example.py IMAGE ["its report"]

It needs only: pip install onnxruntime numpy pillow tokenizers
"""

import json
import re
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from PIL import Image
from tokenizers import Tokenizer

HERE = Path(__file__).parent
MODEL = json.loads((HERE / "export.json").read_text())


@cache
def session(name: str) -> Any:
    return onnxruntime.InferenceSession(HERE / name)


@cache
def text_tools() -> tuple[Any, Any]:
    """Load the tokenizer and the report reader."""
    sys.path.insert(0, str(HERE))
    reading = import_module("report_reading")
    tokenizer = Tokenizer.from_file(str(HERE / "tokenizer.json"))
    words = reading.whole_words(tokenizer.get_vocab())
    return tokenizer, reading.ReportReader(MODEL["labels"], words)


def encode(report: str, by_sentence: bool) -> Any:
    pieces = re.split(MODEL["sentence_end"], report) if by_sentence else []
    texts = [" ".join(piece.split()) for piece in pieces if re.search(MODEL["word"], piece)]
    tokens = text_tools()[0].encode_batch(texts or [report])
    inputs = {
        "input_ids": np.array([text.ids for text in tokens], np.int64),
        "attention_mask": np.array([text.attention_mask for text in tokens], np.int64),
    }
    return session("report.onnx").run(None, inputs)


def report_features(report: str) -> Any:
    """Return the report's features, or None if the text states no finding."""
    reader = text_tools()[1]
    if MODEL["multilingual"] and not reader.is_english(report):
        states_a_finding = encode(report, by_sentence=True)[1][0] > 0
    else:
        states_a_finding = reader.states_a_finding(report)
    if not states_a_finding:
        return None
    stances = np.array([reader.stances(report) if MODEL["stances"] else []], np.float32)
    return np.hstack([encode(report, MODEL["by_sentence"])[0], stances])


def classify(image: Image.Image, report: str = "") -> dict[str, Any]:
    """Classify an 8-bit image, with its report if there is one."""
    square = image.convert("L").resize((MODEL["image_size"],) * 2, Image.Resampling.BICUBIC)
    inputs = {"image": np.asarray(square)[None]}
    if "report_width" in MODEL:
        zeros = np.zeros((1, MODEL["report_width"]), np.float32)
        features = report_features(report)
        inputs["report"] = zeros if features is None else features
        inputs["has_report"] = np.array([features is not None])
    outputs = session("model.onnx").run(None, inputs)
    probabilities, answers, uncertainty, distance, positives = (o[0].tolist() for o in outputs)
    findings = {
        label: {
            "probability": probabilities[n],
            "answer": MODEL["answers"][answers[n]],
            "positive": positives[n],
        }
        for n, label in enumerate(MODEL["labels"])
    }
    return {"findings": findings, "uncertainty": uncertainty, "distance": distance}


if __name__ == "__main__":
    print(json.dumps(classify(Image.open(sys.argv[1]), " ".join(sys.argv[2:])), indent=2))
