"""Read labelme's labels: a JSON file for each image."""

import base64
import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict

from wardround.core.files import read_json
from wardround.imaging.formats.recording import MAX_PIXELS
from wardround.imaging.images import Files
from wardround.imaging.labels.annotations import Annotations, SiteFiles, find_documents
from wardround.imaging.labels.drawings import rectangle
from wardround.imaging.labels.marks import Mark, MarkedImages, Patch, ellipse

# X-AnyLabeling, which writes labelme's format, calls a rotated box a "rotation".
_WITH_CORNERS = ("polygon", "rectangle", "oriented_rectangle", "rotation")
_WITHOUT_AREA = ("point", "points", "line", "linestrip")


class _Shape(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)

    label: str
    points: list[tuple[float, float]]
    shape_type: str | None = None
    mask: str | None = None


class _Document(BaseModel):
    shapes: list[_Shape]
    imagePath: str
    imageWidth: float | None = None
    imageHeight: float | None = None


def find_labelme(files: Files) -> list[str]:
    return find_documents(files, ".json", lambda text: '"shapes"' in text and '"imagePath"' in text)


def read_labelme(given: SiteFiles, documents: Sequence[str], found: Annotations[Any]) -> None:
    images = MarkedImages(given, found)
    for name in documents:
        with images.faults_at(given.files[name]):
            document = _Document.model_validate(read_json(given.files[name]))
            image = images.image_of(name, document.imagePath)
            size = document.imageWidth, document.imageHeight
            images.add(name, image, size, map(_mark, document.shapes))
    images.finish(
        "labelme files",
        "Images without a labelme file are left out. If they show nothing, save one without shapes",
    )


def _mark(shape: _Shape) -> Mark:
    kind, points = shape.shape_type or "polygon", shape.points
    if kind in _WITHOUT_AREA:
        return Mark(shape.label, None)
    if kind == "mask" and shape.mask and len(points) == 2:
        return Mark(shape.label, Patch(_picture(shape.mask), *map(round, points[0])))
    if kind == "rectangle" and len(points) == 2:
        return Mark(shape.label, rectangle(*points[0], *points[1]))
    if kind == "circle" and len(points) == 2:
        radius = math.dist(*points)
        return Mark(shape.label, ellipse(points[0], radius, radius))
    if kind not in _WITH_CORNERS or len(points) < 3:
        raise ValueError(
            f"a '{kind}' of {len(points)} points is not read; draw a polygon, a rectangle, a "
            "circle or a mask"
        )
    return Mark(shape.label, np.array(points))


def _picture(encoded: str) -> Image.Image:
    """A mask shape holds a PNG of its bounds only."""
    try:
        patch = Image.open(io.BytesIO(base64.b64decode(encoded)), formats=["PNG"])
        if patch.width * patch.height > MAX_PIXELS:
            raise ValueError("larger than any image")
        return patch.convert("L")
    except Exception as error:  # Pillow's decoders have no common exception class
        raise ValueError("its mask is damaged; draw it again") from error
