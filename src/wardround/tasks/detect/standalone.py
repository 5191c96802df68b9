"""Find boxes with the exported model: python example.py IMAGE

It needs only: pip install onnxruntime numpy pillow
"""

import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from PIL import Image

HERE = Path(__file__).parent
MODEL = json.loads((HERE / "export.json").read_text())
SESSION = onnxruntime.InferenceSession(HERE / "model.onnx")
REFINER = "refined_from" in MODEL and onnxruntime.InferenceSession(HERE / "refiner.onnx")


def detect(image: Image.Image) -> dict[str, Any]:
    """Find the boxes in an 8-bit image, and return them in its pixels."""
    multiple = MODEL["side_multiple"]
    cells = MODEL["image_size"] / max(image.size) / multiple
    width, height = (max(2, round(side * cells)) * multiple for side in image.size)
    pixels = np.asarray(image.convert("L").resize((width, height), Image.Resampling.BILINEAR))
    (scores,), (boxes,), (distance,) = SESSION.run(None, {"image": pixels[None]})

    order = np.argsort(-scores, axis=None)[: MODEL["candidates"]]
    label, cell = np.unravel_index(order, scores.shape)
    score, box = scores[label, cell], boxes[label, cell].clip(0, 1)
    area = (box[:, 2:] - box[:, :2]).clip(0).prod(1)
    free = (area > 0) & (score >= MODEL["candidate_score"])
    found: list[dict[str, Any]] = []
    while free.any() and len(found) < MODEL["max_detections"]:
        if score[best := free.argmax()] < MODEL["min_score"]:
            break
        sides = np.minimum(box[:, 2:], box[best, 2:]) - np.maximum(box[:, :2], box[best, :2])
        shared = sides.clip(0).prod(1)
        overlaps = shared > MODEL["max_iou"] * (area + area[best] - shared)
        group = free & (label == label[best]) & overlaps
        free &= ~group
        corners = np.average(box[group], 0, score[group] ** 2) if MODEL["votes"] else box[best]
        if score[best] < MODEL["min_scores"][label[best]]:
            continue
        if REFINER and score[best] >= MODEL["refined_from"]:
            inputs = {"image": pixels, "boxes": corners[None], "labels": label[[best]]}
            ((corners,),) = REFINER.run(None, inputs)
        name, in_pixels = MODEL["classes"][label[best]], corners * (image.size * 2)
        found.append({"label": name, "score": float(score[best]), "box": in_pixels.tolist()})
    return {"detections": found, "distance": float(distance)}


if __name__ == "__main__":
    print(json.dumps(detect(Image.open(sys.argv[1])), indent=2))
