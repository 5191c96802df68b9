"""Outline and measure with the exported model: python example.py IMAGE [PIXEL_MM]

It needs only: pip install onnxruntime numpy pillow scipy scikit-image
"""

import json
import sys
from pathlib import Path
from typing import Any

import onnxruntime
from PIL import Image

from wardround.tasks.measure.geometry.measurements import Spacing, column, measure
from wardround.tasks.measure.geometry.outlining import Outliner

HERE = Path(__file__).parent
MODEL = json.loads((HERE / "export.json").read_text())
SESSION = onnxruntime.InferenceSession(HERE / "model.onnx")
OUTLINER = Outliner(
    lambda windows: SESSION.run(None, {"windows": windows}), MODEL["image_size"], MODEL["mirror"]
)


def measure_image(image: Image.Image, spacing: Spacing = None) -> dict[str, Any]:
    """Measure an 8-bit image. `spacing` is a pixel's width and height in millimetres."""
    (outlines,), (distance,) = OUTLINER.outlines([image.convert("L")], [spacing])
    structures = []
    for number, outline in outlines.items():
        measured = measure(outline.mask, spacing)
        row = {"label": MODEL["classes"][number], "score": outline.score}
        sizes = {column(quantity, spacing): value for quantity, value in measured.values.items()}
        structures.append(row | sizes | {"leaves_frame": measured.leaves_frame})
    return {"structures": structures, "distance": float(distance)}


if __name__ == "__main__":
    pixel = (float(sys.argv[2]), float(sys.argv[2])) if len(sys.argv) > 2 else None
    print(json.dumps(measure_image(Image.open(sys.argv[1]), pixel), indent=2))
