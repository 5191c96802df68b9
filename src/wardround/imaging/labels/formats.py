"""Find the format that a site's labels are in, and read them."""

from typing import Any, Literal

from wardround.core.errors import InputError, some_of
from wardround.imaging.labels.annotations import Annotations, SiteFiles
from wardround.imaging.labels.coco import find_coco, read_coco
from wardround.imaging.labels.labelme import find_labelme, read_labelme
from wardround.imaging.labels.outlines import Outlines
from wardround.imaging.labels.yolo import label_files, read_yolo

#: "masks" and "outlines" are both pictures. The second are filled, and the first never are.
LabelFormat = Literal["yolo", "coco", "labelme", "masks", "outlines", "dicom-seg"]

_TITLES: dict[LabelFormat, str] = {
    "yolo": "YOLO labels",
    "coco": "COCO labels",
    "labelme": "labelme files",
    "masks": "masks",
    "outlines": "masks",
    "dicom-seg": "DICOM segmentations",
}


def read_labels(given: SiteFiles, chosen: LabelFormat | None, found: Annotations[Any]) -> None:
    kind, names = _choose_format(given, chosen, needs_masks=found.needs_masks)
    if kind == "yolo":
        read_yolo(given, found)
    elif kind == "coco":
        read_coco(given, names, found)
    elif kind == "labelme":
        read_labelme(given, names, found)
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


def _choose_format(
    given: SiteFiles, chosen: LabelFormat | None, *, needs_masks: bool
) -> tuple[LabelFormat, list[str]]:
    folder = given.files.folder
    kinds: list[LabelFormat] = ["yolo", "coco"]
    if needs_masks:
        kinds += ["labelme", "masks", "dicom-seg"]
    present = {k: names for k in ([chosen] if chosen else kinds) if (names := _files_in(k, given))}
    if chosen and not present:
        raise InputError(f"{folder} has no {_TITLES[chosen]}, which `labels` asks for.")
    # Boxes are often converted from labelme files, which then stay in the folder.
    if not present and not needs_masks and (names := _files_in("labelme", given)):
        return "labelme", names
    if not present:
        masks = "masks/NAME.png, a DICOM segmentation, " if needs_masks else ""
        raise InputError(
            f"{folder} has no labels. For images/NAME.png, expected {masks}labels/NAME.txt (YOLO; "
            "labels/NAME/FRAME.txt for a clip), NAME.json (labelme), or a COCO JSON file."
        )
    if len(present) > 1:
        (first, _), (second, names), *_ = present.items()
        choices = " or ".join(f'"{kind}"' for kind in present)
        raise InputError(
            f"{folder} has both {_TITLES[first]} and {_TITLES[second]} ({some_of(names)}). Say "
            f"which to read: labels = {choices} in the site's table, or --labels for evaluate."
        )
    return present.popitem()


def _files_in(kind: LabelFormat, given: SiteFiles) -> list[str]:
    match kind:
        case "yolo":
            return [name for _, _, name in label_files(given.files, given.images)]
        case "coco":
            return find_coco(given.files)
        case "labelme":
            return find_labelme(given.files)
        case "masks" | "outlines":
            return [mask.name for mask in given.masks]
        case "dicom-seg":
            return list(given.segmentations)
