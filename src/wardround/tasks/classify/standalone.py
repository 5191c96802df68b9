"""Classify a radiograph with the exported model: python example.py IMAGE ["its report"]

It needs only: pip install onnxruntime numpy pillow tokenizers
"""

import json
import re
import sys
from functools import cache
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


def report_features(report: str) -> Any:
    pieces = re.split(MODEL["sentence_end"], report) if MODEL["by_sentence"] else []
    texts = [" ".join(piece.split()) for piece in pieces if re.search(MODEL["word"], piece)]
    tokens = Tokenizer.from_file(str(HERE / "tokenizer.json")).encode_batch(texts or [report])
    inputs = {
        "input_ids": np.array([text.ids for text in tokens], np.int64),
        "attention_mask": np.array([text.attention_mask for text in tokens], np.int64),
    }
    return session("report.onnx").run(None, inputs)[0]


def classify(image: Image.Image, report: str = "") -> dict[str, Any]:
    """Of an 8-bit image."""
    square = image.convert("L").resize((MODEL["image_size"],) * 2, Image.Resampling.BICUBIC)
    inputs = {"image": np.asarray(square)[None]}
    if "report_width" in MODEL:
        zeros = np.zeros((1, MODEL["report_width"]), np.float32)
        inputs["report"] = report_features(report) if report.strip() else zeros
        inputs["has_report"] = np.array([bool(report.strip())])
    outputs = session("model.onnx").run(None, inputs)
    probabilities, answers, uncertainty, distance = (output[0].tolist() for output in outputs)
    findings = {
        label: {"probability": probability, "answer": MODEL["answers"][answer]}
        for label, probability, answer in zip(MODEL["labels"], probabilities, answers, strict=True)
    }
    return {"findings": findings, "uncertainty": uncertainty, "distance": distance}


if __name__ == "__main__":
    print(json.dumps(classify(Image.open(sys.argv[1]), " ".join(sys.argv[2:])), indent=2))
