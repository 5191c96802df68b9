"""One site's outlined scans, checked and split."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from PIL import Image

from wardround.core.cases import pooled_cases
from wardround.core.cases.patient_ids import as_fingerprinted
from wardround.core.errors import Remarks, raise_problems, some_of
from wardround.core.faults import Fault
from wardround.core.progress import Progress
from wardround.core.seeds import digest
from wardround.core.task import Tile
from wardround.imaging.drawing import draw_outlines
from wardround.imaging.label_names import agree_on_names, lacking
from wardround.imaging.labels.drawings import Mask
from wardround.imaging.labels.labelled_site import LabelledData, read_labelled
from wardround.imaging.labels.outlines import Outlines, PackedMasks, area_and_extent, unpack_mask
from wardround.imaging.scans import Case, without_copies
from wardround.tasks.measure.metrics import dice
from wardround.tasks.measure.options import MeasureOptions, MeasureSite

# Two drawings of one structure overlap at least this much.
_SAME_OUTLINE_DICE = 0.5
_BACKGROUND_SHARE_OF_EDGE = 0.75


@dataclass(frozen=True, slots=True)
class OutlinedCase(Case):
    packed_masks: PackedMasks
    #: The classes that were annotated in this case. It says nothing about any other class.
    labelled: Sequence[str]

    @property
    def present(self) -> list[str]:
        """The classes that have a mask, as this site spells them."""
        return [label for label, _ in self.packed_masks]

    def masks(self) -> dict[str, Mask]:
        """Return the mask of each class that is present, of the size that the model sees."""
        return {label: unpack_mask(runs, self.scan.shape) for label, runs in self.packed_masks}

    @property
    def labels_hash(self) -> str:
        masks = [(label, runs.decode()) for label, runs in self.packed_masks]
        return digest(self.scan.shape.seen_size, masks, self.labelled)


@dataclass(frozen=True)
class MeasureData(LabelledData[OutlinedCase]):
    @cached_property
    def labelled(self) -> list[str]:
        """The classes that this site trains and scores."""
        return list(dict.fromkeys(name for case in self.cases for name in case.labelled))

    @cached_property
    def fingerprint(self) -> str:
        running = digest(self.classes)
        for case in self.cases:
            patient, spacing = as_fingerprinted(case.patient), case.scan.shape.spacing
            running = digest(running, case.content, case.labels_hash, spacing, patient, case.split)
        return running

    def fault(self) -> Fault | None:
        if not (inverted := [case.name for case in self.cases if _is_inverted(case)]):
            return None
        return Fault(
            "its masks are inverted",
            f"The masks of {some_of(inverted)} cover the edge of the image, and seem to be black "
            "on white. Make the structure white and the background black.",
            is_isolated=10 * len(inverted) < len(self.cases),
        )

    def _classes_in(self, case: OutlinedCase) -> Iterable[str]:
        return case.present

    def _tile(self, case: OutlinedCase, picture: Image.Image) -> Tile:
        caption = f"{case.caption}\n{', '.join(case.present) or 'no structure'}"
        return Tile(draw_outlines(picture, case.masks(), self.classes), caption)


def pool(sites: Sequence[MeasureData]) -> MeasureData:
    cases = pooled_cases(sites)
    return MeasureData(cases, agree_on_names(None, [site.classes for site in sites]), [], [])


def read_site(options: MeasureOptions, site: MeasureSite, progress: Progress) -> MeasureData:
    remarks, outlines = Remarks(), Outlines()
    found = read_labelled(
        site, options.classes, site.labels, outlines, remarks, progress, options.reader_version
    )

    @cache
    def labelled_among(stated: tuple[str, ...] | None) -> list[str]:
        return [name for name in found.labelled if stated is None or name in stated]

    cases = [
        OutlinedCase(scan, frame, patient, split, packed, labelled)
        for scan, frame, patient, split, packed in found.frames
        if (labelled := labelled_among(outlines.stated.get((scan.name, frame))))
    ]
    cases = without_copies(cases, remarks, _best_labelled)
    remarks.count(
        list(dict.fromkeys(case.name for case in cases if not case.scan.shape.spacing)),
        "Images without a pixel size, which get no millimetres. Give pixel_mm in cases.csv",
    )
    if _are_all_rectangles(cases):
        remarks.notes.append(
            "Every outline is an upright rectangle. If these are boxes around the structures, "
            "their measurements mean nothing: draw outlines, or use the task detect."
        )
    missing = lacking(options.classes or (), found.classes)
    data = MeasureData(cases, found.classes, missing, remarks.notes)
    raise_problems(remarks.problems, usable=data if found.classes else None)
    return data


def _are_all_rectangles(cases: Sequence[OutlinedCase]) -> bool:
    sizes = (
        area_and_extent(runs, case.scan.shape) for case in cases for _, runs in case.packed_masks
    )
    return any(case.packed_masks for case in cases) and all(a == w * h for a, (w, h) in sizes)


def _is_inverted(case: OutlinedCase) -> bool:
    """Whether a class runs all around the image, as only a background does."""
    shape = case.scan.shape
    for _, runs in case.packed_masks:
        if area_and_extent(runs, shape)[1] == shape.seen_size:
            mask = unpack_mask(runs, shape)
            if np.r_[mask[0], mask[-1], mask[:, 0], mask[:, -1]].mean() > _BACKGROUND_SHARE_OF_EDGE:
                return True
    return False


def _best_labelled(copies: list[OutlinedCase]) -> OutlinedCase | None:
    """Return the copy with the most classes, or None if another has an outline that it lacks."""
    fullest = max(copies, key=lambda case: (len(case.present), bool(case.scan.shape.spacing)))
    kept = fullest.masks()
    others = (entry for case in copies if case is not fullest for entry in case.masks().items())
    agree = all(
        label in kept and dice(mask, kept[label]) >= _SAME_OUTLINE_DICE for label, mask in others
    )
    return fullest if agree else None
