"""Read CVAT's own XML export, "CVAT for images 1.1" or "CVAT for video 1.1"."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np
from PIL import Image

from wardround.core.cases.splits import SPLIT_WORDS
from wardround.core.files import read_xml
from wardround.imaging.formats.recording import MAX_PIXELS
from wardround.imaging.images import Files
from wardround.imaging.labels.annotations import Annotations, SiteFiles, find_documents
from wardround.imaging.labels.drawings import rectangle, rotated
from wardround.imaging.labels.marks import Mark, MarkedImages, Patch, ellipse, number_in, only_image

_WITHOUT_AREA = ("polyline", "points", "skeleton")
# What CVAT calls a frame of a video.
_FRAME = re.compile(r"frame_(\d{6,9})(?:\.\w+)?")


def find_cvat(files: Files) -> list[str]:
    return find_documents(files, ".xml", lambda text: "<annotations>" in text and "<meta>" in text)


def read_cvat(given: SiteFiles, documents: Sequence[str], found: Annotations[Any]) -> None:
    images = MarkedImages(given, found)
    for name in documents:
        with images.faults_at(given.files[name]):
            root = read_xml(given.files[name])
            video = root.findtext("meta//source") or ""
            for entry in (*root.iterfind("image"), *_frames_of_tracks(root)):
                written = entry.get("name", "")
                with images.faults_at(f"{given.files[name]}, image '{written}'"):
                    image, frame = _frame_of(entry, name, video, given, images)
                    size = _number(entry, "width", "0"), _number(entry, "height", "0")
                    shapes = [s for s in entry if s.tag != "tag" and s.get("outside") != "1"]
                    shapes.sort(key=lambda shape: _number(shape, "z_order", "0"))
                    images.add(name, image, size, map(_mark, shapes), frame)
                    subset = entry.get("subset") or root.findtext("meta/*/subset") or ""
                    if split := SPLIT_WORDS.get(subset.casefold()):
                        found.splits[image] = split
    images.finish("CVAT files", "Images that are in no CVAT file, and are left out")


def _frames_of_tracks(root: Element) -> Iterator[Element]:
    """Regroup the shapes of a video's tracks by frame, as the export for images has them."""
    frames: dict[tuple[str, int], list[Element]] = defaultdict(list)
    for track in root.iterfind("track"):
        for shape in track.iterfind("*[@frame]"):
            shape.set("label", track.get("label", ""))
            frames[track.get("task_id", ""), int(_number(shape, "frame"))].append(shape)
    if len({task for task, _ in frames}) > 1:
        raise ValueError("it has the tracks of several videos; export each task by itself")
    size = {s: root.findtext(f"meta//original_size/{s}") or "0" for s in ("width", "height")}
    for (_, number), shapes in frames.items():
        entry = Element("image", size | {"name": f"frame_{number:06d}"})
        entry.extend(shapes)
        yield entry


def _frame_of(
    entry: Element, document: str, video: str, given: SiteFiles, images: MarkedImages
) -> tuple[str, int | None]:
    """Return the entry's image, or else its clip and frame."""
    written, folder = entry.get("name", ""), document[: document.rfind("/") + 1]
    # The export has its images in images/, and a project's in a folder for each subset.
    places = (f"{folder}images/{entry.get('subset')}/", f"{folder}images/", folder)
    found = (images.index.matches_whole(place + written) for place in places)
    matches = next(filter(None, found), None) or images.index.matches_loosely(written)
    if not matches and (frame := _FRAME.fullmatch(written)):
        clips = images.index.matches_loosely(video) if video else list(given.images)
        return only_image(clips, video or written), int(frame[1])
    return only_image(matches, written), None


def _number(element: Element, key: str, default: str | None = None) -> float:
    return number_in(element.get(key, default), key)


def _mark(shape: Element) -> Mark:
    def numbers(*keys: str) -> list[float]:
        return [_number(shape, key) for key in keys]

    label, degrees = shape.get("label", ""), _number(shape, "rotation", "0")
    if shape.tag in _WITHOUT_AREA:
        return Mark(label, None)
    if shape.tag == "box":
        corners = rectangle(*numbers("xtl", "ytl", "xbr", "ybr"))
        return Mark(label, rotated(corners, degrees), is_box=True)
    if shape.tag == "ellipse":
        return Mark(label, rotated(ellipse(numbers("cx", "cy"), *numbers("rx", "ry")), degrees))
    if shape.tag == "polygon":
        values = [number_in(text, "points") for text in re.split("[,;]", shape.get("points", ""))]
        return Mark(label, np.reshape(values, (-1, 2)))
    if shape.tag == "mask":
        left, top, width, height = map(int, numbers("left", "top", "width", "height"))
        return Mark(label, Patch(_unpacked(shape.get("rle", ""), width, height), left, top))
    raise ValueError(f"a {shape.tag} is not read; draw a box, a polygon, an ellipse or a mask")


def _unpacked(text: str, width: int, height: int) -> Image.Image:
    """The runs go along the rows of the mask's bounds, and begin with the background."""
    runs = [int(number_in(run, "rle")) for run in text.split(",")]
    if min(runs) < 0 or sum(runs) != width * height or sum(runs) > MAX_PIXELS:
        raise ValueError("the run lengths do not add up to the mask's size; export it again")
    values = np.repeat((np.arange(len(runs)) % 2).astype(np.uint8), runs)
    return Image.fromarray(values.reshape(height, width))
