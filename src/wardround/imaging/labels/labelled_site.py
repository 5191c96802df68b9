"""Read a site whose scans have drawings on them: its labels, pixel sizes, patients and splits."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from PIL import Image

from wardround.core.cache import Cache
from wardround.core.cases import SplitCases
from wardround.core.errors import InputError, Remarks, some_of, suggest
from wardround.core.progress import Progress
from wardround.core.study import Site
from wardround.core.task import Json, Split, Survey, Tile
from wardround.imaging.archives import site_files
from wardround.imaging.drawing import spread
from wardround.imaging.frames import FrameReader
from wardround.imaging.label_names import lacking, plain_name
from wardround.imaging.labels.annotations import ENOUGH_TO_EXPECT_A_BOX, Annotations, SiteFiles
from wardround.imaging.labels.format_names import LabelFormat
from wardround.imaging.labels.formats import read_labels
from wardround.imaging.labels.mask_files import find_scans_and_masks
from wardround.imaging.patients import place_scans
from wardround.imaging.scans import Case, Scan, check_scans, contents_of, describe_scans, with_sizes
from wardround.imaging.tables.cases_table import row_of_each


@dataclass(frozen=True)
class LabelledData[CaseT: Case](SplitCases[CaseT], ABC):
    #: The classes that this site names.
    classes: list[str]
    #: The classes that the study asks for, but that this site does not label.
    lacking: list[str]
    notes: list[str]

    @cached_property
    @abstractmethod
    def labelled(self) -> list[str]:
        """The classes that this site trains and scores."""

    def summary(self, min_patients: int) -> Json:
        return {"classes": self.classes}

    def survey(self) -> Survey:
        return Survey(
            labels=self.counts,
            lacking=self.lacking,
            untrained=lacking(self.classes, self.labelled),
            facts=describe_scans(self.cases),
            contents=contents_of(self.cases),
            tiles=self._tiles(),
        )

    @cached_property
    def counts(self) -> dict[str, Counter[Split]]:
        """For each class, the cases that show it."""
        counts = {name: Counter[Split]() for name in self.classes}
        for case in self.cases:
            for label in set(self._classes_in(case)):
                counts[label][case.split] += 1
        return counts

    def _tiles(self) -> Iterator[Tile]:
        reader = FrameReader()
        for case in spread(self.cases):
            yield self._tile(case, case.picture(reader))

    @abstractmethod
    def _classes_in(self, case: CaseT) -> Iterable[str]: ...

    @abstractmethod
    def _tile(self, case: CaseT, picture: Image.Image) -> Tile: ...


@dataclass(frozen=True)
class LabelledFrames[PackedT]:
    #: Each labelled frame's scan, number, patient, split and drawings.
    frames: Iterator[tuple[Scan, int, str, Split, PackedT]]
    #: The site's classes that the study asks for.
    classes: list[str]
    #: The classes that count as annotated.
    labelled: list[str]


def read_labelled[PackedT](
    site: Site,
    wanted: Sequence[str] | None,
    chosen: LabelFormat | None,
    found: Annotations[PackedT],
    remarks: Remarks,
    progress: Progress,
    reader_version: int,
) -> LabelledFrames[PackedT]:
    """Read the site's labels into `found`, in the `chosen` format or in the one that it has."""
    files, classes = site_files(site.data), []
    images, masks, segmentations = find_scans_and_masks(files, remarks)
    with Cache() as thumbnails:
        scans = check_scans(
            images,
            thumbnails,
            remarks,
            progress,
            reader_version=reader_version,
            skip_damaged=site.skip_damaged,
        )
        with remarks.problems.gathered():
            by_name = {scan.name: scan for scan in scans}
            given = SiteFiles(files, images, by_name, masks, segmentations, remarks, reader_version)
            read_labels(given, chosen, found)
            classes = _wanted_classes(wanted, found.classes, site.data) if found.classes else []
        if classes:  # even without classes, go on to check the patients and splits
            scans = _labelled_scans(scans, found, remarks)
        rows = {}
        with remarks.problems.gathered():
            rows = row_of_each(files, images, [scan.name for scan in scans], remarks.problems)
            scans = with_sizes(scans, rows, remarks)
        patients, splits = place_scans(scans, thumbnails, site, rows, found.splits, remarks)
    labelled = _annotated_classes(classes, found, site.data, remarks)
    found.keep_only(classes)
    frames = (
        (scan, frame, patient, split, packed)
        for scan, patient, split in zip(scans, patients, splits, strict=True)
        for frame in range(scan.shape.frames)
        if (packed := found.frames.pop((scan.name, frame), None)) is not None
    )
    return LabelledFrames(frames, classes, labelled)


def _annotated_classes[PackedT](
    classes: list[str], found: Annotations[PackedT], folder: Path, remarks: Remarks
) -> list[str]:
    """Return the classes that count as annotated: those that were drawn, unless images are few.

    Sites share a list of names, so one that was never drawn was probably not annotated. Treating it
    as absent would teach the model to miss it.
    """
    drawn = found.drawn_classes()
    labelled = [name for name in classes if name in drawn]
    undrawn = lacking(classes, labelled)
    if not drawn or len(found.frames) < ENOUGH_TO_EXPECT_A_BOX:
        remarks.count(undrawn, f"Classes without {found.a_drawing}, which count as absent")
        return classes
    if classes and not labelled:
        remarks.problems.append(
            f"{folder} has no {found.noun} of {some_of(classes)}, and only of {some_of(drawn)}. "
            "Check the order of its class names, or leave the site out."
        )
    else:
        remarks.count(
            undrawn, f"Classes without {found.a_drawing}, neither trained nor scored here"
        )
    return labelled


def _labelled_scans[PackedT](
    scans: Sequence[Scan], found: Annotations[PackedT], remarks: Remarks
) -> list[Scan]:
    """Keep the scans with labels. A clip's unlabelled frames may show the structure too."""
    labelled, partly = [], []
    for scan in scans:
        count = sum((scan.name, frame) in found.frames for frame in range(scan.shape.frames))
        if count:
            labelled.append(scan)
        if scan.is_clip and count < scan.shape.frames:
            partly.append(f"{scan.name} ({count} of {scan.shape.frames} labelled)")
    remarks.count(partly, "Clips whose frames without labels are left out")
    return labelled


def _wanted_classes(wanted: Sequence[str] | None, named: list[str], folder: Path) -> list[str]:
    if wanted is None:
        return named
    keys = {plain_name(name) for name in wanted}
    classes = [name for name in named if plain_name(name) in keys]
    if not classes:
        raise InputError(f"{folder} has no class {some_of(wanted)}. {suggest(wanted[0], named)}")
    return classes
