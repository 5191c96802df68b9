"""One site's labelled scans, checked and split."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import torch
from PIL import Image

from wardround.core.cases import pooled_cases
from wardround.core.cases.patient_ids import as_fingerprinted
from wardround.core.errors import Remarks, raise_problems
from wardround.core.progress import Progress
from wardround.core.seeds import digest
from wardround.core.task import Box, Tile
from wardround.imaging.label_names import agree_on_names, lacking
from wardround.imaging.labels.boxes import Boxes, unpack_boxes
from wardround.imaging.labels.labelled_site import LabelledData, read_labelled
from wardround.imaging.scans import Case, without_copies
from wardround.tasks.detect.boxes import iou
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
class DetectData(LabelledData[BoxedCase]):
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

    def _classes_in(self, case: BoxedCase) -> Iterable[str]:
        return (box.label for box in case.boxes)

    def _tile(self, case: BoxedCase, picture: Image.Image) -> Tile:
        return Tile(picture, case.caption, case.boxes)


def pool(sites: Sequence[DetectData]) -> DetectData:
    cases = pooled_cases(sites)
    return DetectData(cases, agree_on_names(None, [site.classes for site in sites]), [], [])


def read_site(options: DetectOptions, site: DetectSite, progress: Progress) -> DetectData:
    remarks, boxes = Remarks(), Boxes()
    found = read_labelled(
        site, options.classes, site.labels, boxes, remarks, progress, options.reader_version
    )
    cases = [BoxedCase(*frame, boxes.classes, found.labelled) for frame in found.frames]
    cases = without_copies(cases, remarks, _best_labelled)
    missing = lacking(options.classes or (), found.classes)
    data = DetectData(cases, found.classes, missing, remarks.notes)
    raise_problems(remarks.problems, usable=data if found.classes else None)
    return data


def _best_labelled(copies: list[BoxedCase]) -> BoxedCase | None:
    """Return the copy with the most boxes, or None if another copy has a box that it lacks."""
    fullest = max(copies, key=lambda case: len(case.packed_boxes))
    kept = fullest.boxes
    others = (box for case in copies if case is not fullest for box in case.boxes)
    return fullest if all(any(_same_box(box, k) for k in kept) for box in others) else None


def _same_box(one: Box, other: Box) -> bool:
    shared = float(iou(torch.tensor(one[1:]), torch.tensor(other[1:])))
    return one.label == other.label and shared >= _SAME_BOX_IOU
