"""One site's labelled scans, checked and split."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch

from wardround.core.cache import Cache
from wardround.core.cases import SplitCases, pooled_cases
from wardround.core.cases.patient_ids import as_fingerprinted
from wardround.core.errors import InputError, Remarks, raise_problems, some_of, suggest
from wardround.core.progress import Progress
from wardround.core.seeds import digest
from wardround.core.task import Box, Json, Split, Survey, Tile
from wardround.imaging.drawing import spread
from wardround.imaging.frames import FrameReader
from wardround.imaging.images import Files, find_scans, list_files
from wardround.imaging.label_names import agree_on_names, lacking, plain_name
from wardround.imaging.patients import place_scans
from wardround.imaging.scans import (
    Case,
    Scan,
    check_scans,
    contents_of,
    describe_scans,
    without_copies,
)
from wardround.imaging.tables.cases_table import row_of_each
from wardround.tasks.detect.boxes import iou
from wardround.tasks.detect.labels.annotations import (
    ENOUGH_TO_EXPECT_A_BOX,
    Annotations,
    unpack_boxes,
)
from wardround.tasks.detect.labels.coco import find_coco, read_coco
from wardround.tasks.detect.labels.yolo import label_files, read_yolo
from wardround.tasks.detect.options import DetectOptions, DetectSite

# Two drawings of one structure overlap at least this much.
_SAME_BOX_IOU = 0.3


@dataclass(frozen=True, slots=True)
class BoxedCase(Case):
    packed_boxes: bytes
    #: The names of the class numbers in `packed_boxes`. All cases of a site share this list.
    class_names: Sequence[str]
    #: The classes that were annotated in this case. It says nothing about any other class.
    labelled: Sequence[str]

    @property
    def boxes(self) -> list[Box]:
        """The boxes, as fractions of the region that the model sees."""
        return unpack_boxes(self.packed_boxes, self.class_names)


@dataclass(frozen=True)
class DetectData(SplitCases[BoxedCase]):
    #: The classes that this site names.
    classes: list[str]
    #: The classes that the study asks for, but that this site does not label.
    lacking: list[str]
    notes: list[str]

    @cached_property
    def labelled(self) -> list[str]:
        """The classes that this site trains and scores."""
        return list(dict.fromkeys(name for case in self.cases for name in case.labelled))

    @cached_property
    def fingerprint(self) -> str:
        running = digest(self.classes)
        for case in self.cases:
            patient = as_fingerprinted(case.patient)
            running = digest(running, case.content, case.boxes, patient, case.split)
        return running

    def summary(self, min_patients: int) -> Json:
        return {"classes": self.classes}

    def survey(self) -> Survey:
        return Survey(
            labels=self.counts,
            lacking=self.lacking,
            facts=describe_scans(self.cases),
            contents=contents_of(self.cases),
            tiles=self._tiles(),
        )

    @cached_property
    def counts(self) -> dict[str, Counter[Split]]:
        """For each class, the cases that have a box of it."""
        counts = {name: Counter[Split]() for name in self.classes}
        for case in self.cases:
            for label in {box.label for box in case.boxes}:
                counts[label][case.split] += 1
        return counts

    def _tiles(self) -> Iterator[Tile]:
        reader = FrameReader()
        for case in spread(self.cases):
            yield Tile(reader.read(case.scan.path, case.frame), case.caption, case.boxes)


def pool(sites: Sequence[DetectData]) -> DetectData:
    cases = pooled_cases(sites)
    return DetectData(cases, agree_on_names(None, [site.classes for site in sites]), [], [])


def read_site(options: DetectOptions, site: DetectSite, progress: Progress) -> DetectData:
    files, remarks = list_files(site.data), Remarks()
    images = find_scans(files, remarks)
    found, classes = Annotations([]), []
    with Cache() as thumbnails:
        scans = check_scans(images, thumbnails, remarks, progress)
        with remarks.problems.gathered():
            found = _read_annotations(site, files, images, scans, remarks)
            classes = _wanted_classes(options.classes, found, site.data) if found.classes else []
        if classes:  # even without classes, go on to check the patients and splits
            scans = _labelled_scans(scans, found, remarks)
        rows = {}
        with remarks.problems.gathered():
            rows = row_of_each(files, images, [scan.name for scan in scans], remarks.problems)
        patients, splits = place_scans(scans, thumbnails, site, rows, found.splits, remarks)
    labelled = _annotated_classes(classes, found, site.data, remarks)
    found.keep_only(classes)
    cases = [
        BoxedCase(scan, frame, patient, split, packed, found.classes, labelled)
        for scan, patient, split in zip(scans, patients, splits, strict=True)
        for frame in range(scan.shape.frames)
        if (packed := found.boxes.pop((scan.name, frame), None)) is not None
    ]
    cases = without_copies(cases, remarks, _best_labelled)
    data = DetectData(cases, classes, lacking(options.classes or (), classes), remarks.notes)
    raise_problems(remarks.problems, usable=data if classes else None)
    return data


def _annotated_classes(
    classes: list[str], found: Annotations, folder: Path, remarks: Remarks
) -> list[str]:
    """Return the classes that count as annotated: those with a box, unless images are few.

    Sites share a list of names, so a class without a box was probably never annotated. Treating it
    as absent would teach the model to miss it.
    """
    drawn = found.drawn_classes()
    labelled = [name for name in classes if name in drawn]
    undrawn = lacking(classes, labelled)
    if not drawn or len(found.boxes) < ENOUGH_TO_EXPECT_A_BOX:
        remarks.count(undrawn, "Classes without a box, which count as absent")
        return classes
    if classes and not labelled:
        remarks.problems.append(
            f"{folder} has no box of {some_of(classes)}, and only of {some_of(drawn)}. Check the "
            "order of its class names, or leave the site out."
        )
    else:
        remarks.count(undrawn, "Classes without a box, neither trained nor scored here")
    return labelled


def _best_labelled(copies: list[BoxedCase]) -> BoxedCase | None:
    """Return the copy with the most boxes, or None if another copy has a box that it lacks."""
    fullest = max(copies, key=lambda case: len(case.packed_boxes))
    kept = fullest.boxes
    others = (box for case in copies if case is not fullest for box in case.boxes)
    return fullest if all(any(_same_box(box, k) for k in kept) for box in others) else None


def _same_box(one: Box, other: Box) -> bool:
    shared = float(iou(torch.tensor(one[1:]), torch.tensor(other[1:])))
    return one.label == other.label and shared >= _SAME_BOX_IOU


def _read_annotations(
    site: DetectSite, files: Files, images: Files, scans: Sequence[Scan], remarks: Remarks
) -> Annotations:
    by_name = {scan.name: scan for scan in scans}
    documents = [] if site.labels == "yolo" else find_coco(files)
    if site.labels == "coco" and not documents:
        raise InputError(f"{site.data} holds no COCO JSON file.")
    if not documents:
        return read_yolo(files, images, by_name, remarks)
    if site.labels is None and any(label_files(files, images)):
        raise InputError(
            f"{site.data} has both YOLO labels and {some_of(documents)}. Say which to read: "
            'labels = "yolo" or "coco" in the site\'s table, or --labels for evaluate.'
        )
    return read_coco(files, documents, images, by_name, remarks)


def _labelled_scans(scans: Sequence[Scan], found: Annotations, remarks: Remarks) -> list[Scan]:
    """Keep the scans with labels. A clip's unlabelled frames may show the structure too."""
    labelled, partly = [], []
    for scan in scans:
        count = sum((scan.name, frame) in found.boxes for frame in range(scan.shape.frames))
        if count:
            labelled.append(scan)
        if scan.is_clip and count < scan.shape.frames:
            partly.append(f"{scan.name} ({count} of {scan.shape.frames} labelled)")
    remarks.count(partly, "Clips whose frames without labels are left out")
    return labelled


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
