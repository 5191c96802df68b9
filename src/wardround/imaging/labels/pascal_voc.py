"""Read Pascal VOC labels: an XML file for each image, as LabelImg, CVAT and Roboflow write it."""

import math
import posixpath
from collections.abc import Sequence
from typing import Any
from xml.etree.ElementTree import Element

from wardround.core.cases.splits import SPLIT_WORDS
from wardround.core.files import read_text, read_xml
from wardround.imaging.images import Files, plain_path
from wardround.imaging.labels.annotations import Annotations, SiteFiles, find_documents
from wardround.imaging.labels.drawings import rectangle, rotated
from wardround.imaging.labels.marks import Mark, MarkedImages, number_in
from wardround.imaging.name_index import NameIndex


def find_voc(files: Files) -> list[str]:
    def is_voc(text: str) -> bool:
        return "<bndbox>" in text or ("</annotation>" in text and "</size>" in text)

    return find_documents(files, ".xml", is_voc)


def read_voc(given: SiteFiles, documents: Sequence[str], found: Annotations[Any]) -> None:
    images = MarkedImages(given, found)
    for name in documents:
        with images.faults_at(given.files[name]):
            root = read_xml(given.files[name])
            image = images.image_of(name, (root.findtext("filename") or "").strip())
            width, height = (
                number_in(root.findtext(f"size/{side}") or "0", side)
                for side in ("width", "height")
            )
            images.add(name, image, (width, height), map(_mark, root.iterfind("object")))
    images.finish(
        "Pascal VOC files",
        "Images without an XML file are left out. If they show nothing, save one without objects",
    )
    _read_splits(given, images.index, found)


def _mark(item: Element) -> Mark:
    def numbers(*paths: str) -> list[float]:
        return [number_in(item.findtext(path), path) for path in paths]

    label = (item.findtext("name") or "").strip()
    if item.find("robndbox") is not None:  # roLabelImg's rotated box, with its angle in radians
        x, y, w, h, angle = numbers(*(f"robndbox/{k}" for k in ("cx", "cy", "w", "h", "angle")))
        corners, degrees = (
            rectangle(x - w / 2, y - h / 2, x + w / 2, y + h / 2),
            math.degrees(angle),
        )
    else:
        corners = rectangle(*numbers(*(f"bndbox/{k}" for k in ("xmin", "ymin", "xmax", "ymax"))))
        # CVAT writes a rotated box unrotated, and its angle as an attribute.
        rotation = item.findtext("attributes/attribute[name='rotation']/value")
        degrees = number_in(rotation or "0", "rotation")
    return Mark(label, rotated(corners, degrees), is_box=True)


def _read_splits(given: SiteFiles, index: NameIndex, found: Annotations[Any]) -> None:
    """Read the lists of names in ImageSets/Main."""
    for name in given.files:
        folder, file = posixpath.split(plain_path(name))
        split = SPLIT_WORDS.get(file.removesuffix(".txt"))
        if split and folder.endswith("imagesets/main"):
            for line in filter(str.strip, read_text(given.files[name]).splitlines()):
                for image in index.matches(line.strip()):
                    if found.splits.setdefault(image, split) != split:
                        given.remarks.problems.append(
                            f"{given.files[name]}: {image} is listed for {found.splits[image]} "
                            "too. Choose one."
                        )
