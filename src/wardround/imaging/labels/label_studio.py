"""Read Label Studio's own export, JSON or JSON-MIN. Its positions are in percent of the image."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any
from urllib.parse import parse_qs, unquote, urlsplit

import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter

from wardround.core.files import read_json
from wardround.core.task import Json
from wardround.imaging.formats.recording import MAX_PIXELS
from wardround.imaging.images import Files
from wardround.imaging.labels.annotations import Annotations, SiteFiles, find_documents
from wardround.imaging.labels.drawings import Points, rectangle, rotated
from wardround.imaging.labels.marks import Mark, MarkedImages, Patch, ellipse, only_image


class _Region(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)

    labels: list[str] = []
    original_width: int = Field(gt=0)
    original_height: int = Field(gt=0)
    x: float = 0
    y: float = 0
    rotation: float = 0
    width: float | None = None
    height: float | None = None
    radiusX: float | None = None
    radiusY: float | None = None
    points: list[tuple[float, float]] | None = None
    rle: list[Annotated[int, Field(ge=0, le=255)]] | None = None


class _Result(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    id: str | None = None
    original_width: int | None = None
    original_height: int | None = None
    value: Json = {}


class _Annotation(BaseModel):
    result: list[_Result] = []
    was_cancelled: bool | None = None
    ground_truth: bool | None = None
    updated_at: str | None = None


class _Task(BaseModel):
    data: Json
    annotations: list[_Annotation] = []


def find_label_studio(files: Files) -> list[str]:
    def is_export(text: str) -> bool:
        return text.lstrip().startswith("[") and '"original_width"' in text

    return find_documents(files, ".json", is_export)


def read_label_studio(given: SiteFiles, documents: Sequence[str], found: Annotations[Any]) -> None:
    images, redrawn = MarkedImages(given, found), []
    for name in documents:
        with images.faults_at(given.files[name]):
            raw = TypeAdapter(list[Json]).validate_python(read_json(given.files[name]))
            for number, entry in enumerate(raw, 1):
                with images.faults_at(f"{given.files[name]}, task {entry.get('id', number)}"):
                    task = _Task.model_validate(entry if "data" in entry else _from_minimal(entry))
                    # A task that was skipped or never opened says nothing about its image.
                    if done := [a for a in task.annotations if not a.was_cancelled]:
                        image = _image_of(task.data, images)
                        redrawn += [image] * (len(done) > 1)
                        done.sort(key=lambda a: (bool(a.ground_truth), a.updated_at or ""))
                        _add(done[-1], name, image, images)
    given.remarks.count(
        redrawn, "Images with several annotations, of which the ground truth or the latest is used"
    )
    images.finish("Label Studio files", "Images without an annotation, which are left out")


def _from_minimal(entry: Json) -> Json:
    """JSON-MIN has an entry for each annotation, with its regions beside the image's address."""
    lists = (value for value in entry.values() if isinstance(value, list))
    regions = [region for regions in lists for region in regions if isinstance(region, dict)]
    results = [region | {"value": region} for region in regions]
    is_done = bool(results) or "annotation_id" in entry
    return {"data": entry, "annotations": [{"result": results}] * is_done}


def _image_of(data: Json, images: MarkedImages) -> str:
    """The project chooses the key of the image's address, so try the usual one first."""
    addresses = [data["image"]] if "image" in data else list(data.values())
    paths = [_path_in(address) for address in addresses if isinstance(address, str) and address]
    matches = next(filter(None, map(images.index.matches_loosely, paths)), [])
    return only_image(matches, next(iter(paths), ""))


def _path_in(address: str) -> str:
    parts = urlsplit(address)
    return parse_qs(parts.query).get("d", [unquote(parts.path)])[0]  # ?d= names a local file


def _add(annotation: _Annotation, source: str, image: str, images: MarkedImages) -> None:
    regions = list(_regions(annotation))
    size = (regions[0].original_width, regions[0].original_height) if regions else None
    images.add(source, image, size, (m for region in regions for m in _marks(region)))


def _regions(annotation: _Annotation) -> Iterator[_Region]:
    """Join the results that share an id: a region's shape and its labels may come apart."""
    joined: dict[object, Json] = {}
    for number, result in enumerate(annotation.result):
        if "sequence" in result.value:
            raise ValueError("it labels a video, which is not read; label its frames as images")
        if result.value.keys() & {"x", "points", "rle"}:
            region = joined.setdefault(result.id or number, {})
            region |= result.model_dump(include={"original_width", "original_height"})
            # The key is the tool's name, such as rectanglelabels.
            region |= {"labels" if k.endswith("labels") else k: v for k, v in result.value.items()}
        elif result.original_width and (kinds := [k for k in result.value if k.endswith("labels")]):
            raise ValueError(
                f"its {kinds[0]} are not read; draw rectangles, polygons, ellipses or brush strokes"
            )
    return map(_Region.model_validate, joined.values())


def _marks(region: _Region) -> Iterator[Mark]:
    if not region.labels:
        raise ValueError("it has no label; give it one")
    width, height = region.original_width, region.original_height
    scale = np.array([width, height]) / 100
    start = scale * (region.x, region.y)
    area: Points | Patch | None = None
    is_box = False
    if region.rle is not None:
        area = Patch(_brushed(bytes(region.rle), width, height))
    elif region.points is not None:
        area = np.reshape(region.points, (-1, 2)) * scale
    elif region.radiusX is not None and region.radiusY is not None:
        area = rotated(ellipse(start, *scale * (region.radiusX, region.radiusY)), region.rotation)
    elif region.width is not None and region.height is not None:  # a key point has no height
        corners = rectangle(*start, *start + scale * (region.width, region.height))
        area, is_box = rotated(corners, region.rotation, around=start), True
    return (Mark(label, area, is_box) for label in region.labels)


def _brushed(packed: bytes, width: int, height: int) -> Image.Image:
    """Unpack a brush's RGBA picture, which is in thi.ng's rle-pack format, and return its alpha."""
    bits, place = f"{int.from_bytes(packed):0{8 * len(packed)}b}", 0

    def take(count: int) -> int:
        nonlocal place
        if (place := place + count) > len(bits):
            raise ValueError("its mask is cut short; export it again")
        return int(bits[place - count : place], 2)

    if take(32) != 4 * width * height or width * height > MAX_PIXELS:
        raise ValueError("its mask has another size than its image; export it again")
    value_bits, length_bits = take(5) + 1, [take(4) + 1 for _ in range(4)]
    filled, done = np.zeros(4 * width * height, np.uint8), 0
    while done < len(filled):
        repeats = take(1)
        length = take(length_bits[take(2)]) + 1
        for run in [length] if repeats else [1] * length:
            filled[done : done + run] = take(value_bits) >= 128
            done += run
    return Image.fromarray(filled[3::4].reshape(height, width).copy())
