"""One site's labelled scans, checked and split."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from wardround.core.errors import InputError, raise_problems, some_of, suggest
from wardround.core.progress import Progress
from wardround.core.seeds import digest
from wardround.core.task import Box, Json, Split
from wardround.imaging.images import is_scan, list_files
from wardround.imaging.names import plain_name
from wardround.imaging.patients import (
    Scan,
    check_scans,
    place_scans,
    read_cases_table,
    rows_by_image,
)
from wardround.tasks.detect.annotations import MAX_BOXES_IN_IMAGE, Annotations
from wardround.tasks.detect.coco_labels import find_coco, read_coco
from wardround.tasks.detect.options import DetectOptions, DetectSite
from wardround.tasks.detect.yolo_labels import label_files, read_yolo


@dataclass(frozen=True)
class Case:
    scan: Scan
    boxes: list[Box]
    patient: str
    split: Split


@dataclass(frozen=True)
class DetectData:
    cases: list[Case]
    #: The classes that this site labels. Of any other, its images say nothing.
    classes: list[str]
    notes: list[str]

    @cached_property
    def fingerprint(self) -> str:
        return digest(
            self.classes, [(c.scan.sha256, c.boxes, c.patient, c.split) for c in self.cases]
        )

    def of(self, split: Split) -> list[Case]:
        return [case for case in self.cases if case.split == split]

    def patients(self, split: Split) -> list[str]:
        return [case.patient for case in self.of(split)]

    def summary(self, min_patients: int) -> Json:
        return {"classes": self.classes}


def read_site(options: DetectOptions, site: DetectSite, progress: Progress) -> DetectData:
    files = list_files(site.data)
    images = {name: path for name, path in files.items() if is_scan(name)}
    if not images:
        raise InputError(f"{site.data} holds no PNG or JPEG image.")
    scans, problems = check_scans(images, progress)
    raise_problems(problems)
    found = _read_annotations(site, files, scans)
    crowded = [name for name, boxes in found.boxes.items() if len(boxes) > MAX_BOXES_IN_IMAGE]
    raise_problems(
        found.problems + [f"{n} has more than {MAX_BOXES_IN_IMAGE} boxes." for n in crowded]
    )
    classes = _wanted_classes(options.classes, found, site.data)

    labelled = [scan for scan in scans if scan.name in found.boxes]
    table = read_cases_table(files)
    rows, problems = rows_by_image(table, list(images)) if table else (None, [])
    raise_problems(problems)
    placements, notes = place_scans(labelled, site, rows, found.splits)
    cases = [
        # Sorted, and each box once: neither the order of rows nor a doubled row means anything.
        Case(
            scan,
            sorted({b for b in found.boxes[scan.name] if b.label in classes}),
            at.patient,
            at.split,
        )
        for scan, at in zip(labelled, placements, strict=True)
    ]
    return DetectData(cases, classes, found.notes + notes + _notes_on_absence(cases, classes))


def _notes_on_absence(cases: Sequence[Case], classes: Sequence[str]) -> list[str]:
    drawn = {box.label for case in cases for box in case.boxes}
    if absent := [name for name in classes if name not in drawn]:
        return [
            f"No image has a box of {some_of(absent)}, which so counts as absent from all of them. "
            "If it was just not labelled here, take it out of the site's class names."
        ]
    return []


def _read_annotations(
    site: DetectSite, files: Mapping[str, Path], scans: Sequence[Scan]
) -> Annotations:
    names = [scan.name for scan in scans]
    documents = {} if site.labels == "yolo" else find_coco(files)
    if site.labels == "coco" and not documents:
        raise InputError(f"{site.data} holds no COCO JSON file.")
    if not documents:
        return read_yolo(site.data, files, names)
    if site.labels is None and label_files(files, names):
        raise InputError(
            f"{site.data} has both YOLO labels and {some_of(list(documents))}. Say which to read: "
            'labels = "yolo" or "coco" in the site\'s table, or --labels for evaluate.'
        )
    return read_coco(site.data, documents, {scan.name: scan for scan in scans})


def _wanted_classes(wanted: Sequence[str] | None, found: Annotations, folder: Path) -> list[str]:
    if wanted is None:
        return found.classes
    keys = {plain_name(name) for name in wanted}
    classes = [name for name in found.classes if plain_name(name) in keys]
    if not classes:
        raise InputError(
            f"{folder} has no class {some_of(wanted)}. {suggest(wanted[0], found.classes)}"
        )
    return classes
