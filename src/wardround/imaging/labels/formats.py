"""Find the format that a site's labels are in, and read them."""

from dataclasses import replace
from typing import Any

from wardround.core.errors import InputError, some_of
from wardround.imaging.archives import with_unpacked
from wardround.imaging.formats.recording import FIRST_READER
from wardround.imaging.images import Files, archive_hint, suffix_of
from wardround.imaging.labels.annotations import Annotations, SiteFiles, find_documents
from wardround.imaging.labels.coco import find_coco, read_coco
from wardround.imaging.labels.cvat import find_cvat, read_cvat
from wardround.imaging.labels.format_names import LabelFormat
from wardround.imaging.labels.label_studio import find_label_studio, read_label_studio
from wardround.imaging.labels.labelme import find_labelme, read_labelme
from wardround.imaging.labels.outlines import Outlines
from wardround.imaging.labels.pascal_voc import find_voc, read_voc
from wardround.imaging.labels.yolo import label_files, label_files_without_image, read_yolo
from wardround.imaging.name_index import NameIndex

_TITLES: dict[LabelFormat, str] = {
    "yolo": "YOLO labels",
    "coco": "COCO labels",
    "labelme": "labelme files",
    "voc": "Pascal VOC files",
    "cvat": "CVAT files",
    "label-studio": "Label Studio files",
    "masks": "masks",
    "outlines": "masks",
    "dicom-seg": "DICOM segmentations",
}
_READERS = {
    "coco": read_coco,
    "labelme": read_labelme,
    "voc": read_voc,
    "cvat": read_cvat,
    "label-studio": read_label_studio,
}


def read_labels(given: SiteFiles, chosen: LabelFormat | None, found: Annotations[Any]) -> None:
    present = _formats_in(given, chosen, needs_masks=found.needs_masks)
    if not present:
        given = replace(given, files=with_unpacked(given.files))
        present = _formats_in(given, chosen, needs_masks=found.needs_masks)
    kind, names = _only_format(present, given.files, chosen, needs_masks=found.needs_masks)
    if kind == "yolo":
        if not chosen and given.reader_version > FIRST_READER:
            _report_unconverted(given)
        read_yolo(given, found)
    elif kind in _READERS:
        _READERS[kind](given, names, found)
    elif isinstance(found, Outlines) and kind == "dicom-seg":
        from wardround.imaging.labels.dicom_seg import read_segmentations

        read_segmentations(given, found)
    elif isinstance(found, Outlines):
        # Imported here, so that a task with boxes starts without SciPy and scikit-image.
        from wardround.imaging.labels.masks import read_masks
        from wardround.imaging.labels.pen_lines import fill_pen_lines

        read_masks(given, found)
        if chosen != "masks":
            fill_pen_lines(given, found, always=chosen == "outlines")
    found.finish(given.remarks)
    if not found.needs_masks:
        unread = [*_files_in("masks", given), *given.segmentations]
        given.remarks.count(unread, "Masks, which are passed over")


def _report_unconverted(given: SiteFiles) -> None:
    """Name the images that would count as empty, though they have a file in another format."""
    unlabelled = set(given.images) - {i for i, _, _ in label_files(given.files, given.images)}
    index = NameIndex(given.images)
    namesakes = {
        name: given.files[name]
        for name in given.files
        if suffix_of(name) in (".xml", ".json")
        and (images := index.matches_loosely(name.rpartition(".")[0]))
        and unlabelled.issuperset(images)
    }
    # These words are only in a file that has a shape.
    drawn = find_documents(namesakes, ".xml", lambda text: "bndbox>" in text)
    drawn += find_documents(namesakes, ".json", lambda text: '"points"' in text)
    if drawn:
        given.remarks.problems.append(
            f"{given.files.folder} has YOLO labels, but some images are labelled only in Pascal "
            f"VOC or labelme files ({some_of(drawn)}). Save all in one format. If those images "
            'show no structure, set labels = "yolo".'
        )


def _formats_in(
    given: SiteFiles, chosen: LabelFormat | None, *, needs_masks: bool
) -> dict[LabelFormat, list[str]]:
    """Return the files of each format that the site has.

    A labelling tool's own files often stay beside what was converted from them, so they count only
    if there is nothing else.
    """
    first: list[LabelFormat] = ["yolo", "coco"]
    last: list[LabelFormat] = ["coco", "labelme", "voc", "cvat", "label-studio"]
    if needs_masks:
        first += ["labelme", "masks", "dicom-seg"]
    for kinds, near_top in ((first, True), (last, False)):
        wanted = [chosen] if chosen else kinds
        if present := {k: names for k in wanted if (names := _files_in(k, given, near_top))}:
            return present
    return {}


def _only_format(
    present: dict[LabelFormat, list[str]],
    files: Files,
    chosen: LabelFormat | None,
    *,
    needs_masks: bool,
) -> tuple[LabelFormat, list[str]]:
    folder = files.folder
    if chosen and not present:
        raise InputError(f"{folder} has no {_TITLES[chosen]}, which `labels` asks for.")
    if not present and (orphans := label_files_without_image(files, ())):
        raise InputError(
            f"{folder} has no labels that match an image's name, only {some_of(orphans)}. For "
            "images/NAME.png, expected labels/NAME.txt, or labels/NAME/FRAME.txt for a clip."
        )
    if not present:
        masks = "masks/NAME.png, a DICOM segmentation, " if needs_masks else ""
        raise InputError(
            f"{folder} has no labels. For images/NAME.png, expected {masks}labels/NAME.txt (YOLO; "
            "labels/NAME/FRAME.txt for a clip), NAME.json (labelme), NAME.xml (Pascal VOC), a COCO "
            f"JSON file, or an export of CVAT or Label Studio.{archive_hint(files)}"
        )
    if len(present) > 1:
        (first, _), (second, names), *_ = present.items()
        choices = " or ".join(f'"{kind}"' for kind in present)
        raise InputError(
            f"{folder} has both {_TITLES[first]} and {_TITLES[second]} ({some_of(names)}). Say "
            f"which to read: labels = {choices} in the site's table, or --labels for evaluate."
        )
    return present.popitem()


def _files_in(kind: LabelFormat, given: SiteFiles, near_top: bool = False) -> list[str]:
    match kind:
        case "yolo":
            return [name for _, _, name in label_files(given.files, given.images)]
        case "coco":
            return find_coco(given.files, near_top=near_top)
        case "labelme":
            return find_labelme(given.files)
        case "voc":
            return find_voc(given.files)
        case "cvat":
            return find_cvat(given.files)
        case "label-studio":
            return find_label_studio(given.files)
        case "masks" | "outlines":
            return [mask.name for mask in given.masks]
        case "dicom-seg":
            return list(given.segmentations)
