"""Tell mask pictures from scans by their names, and find the scan of each. No pixels are read."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from wardround.core.errors import Remarks
from wardround.imaging.images import (
    NOT_IMAGES,
    PICTURE_SUFFIXES,
    Files,
    plain_path,
    scans_and_other_dicom,
    suffix_of,
    without_suffix,
)
from wardround.imaging.split_folders import split_in_path, without_layout

_WORD = r"(?:masks?|seg|segs|segmentations?|labels?|annotations?|gt|ground[_ -]?truth)"
# A picture in such a folder is a mask even if it has no scan.
_ONLY_MASKS = re.compile(r"(?:^|/)masks?/")
_MASK_FOLDER = re.compile(rf"(?:(\w+)[_ -])?{_WORD}|segmentationclass(?:png)?")
_IMAGE_FOLDER = re.compile(r"(?:(\w+)[_ -])?(?:images?|imgs?|jpegimages)")
# Beside SegmentationClass, CVAT and labelme export each mask again, by object and as a preview.
_REPEATS = re.compile(r"(?:^|/)segmentation(?:object[a-z]*|classvisualization)/", re.IGNORECASE)
_MARKED = re.compile(rf"(.+?)[_. -]{_WORD}(?:[_-]\d)?|mask[_-](.+)")
_FRAME = re.compile(r"(.+?)(?:/(?:frame[_-]?)?|[._]frame[_-]?)(\d{1,9})")


class MaskFile(NamedTuple):
    name: str
    #: The scans that its name fits. There should be exactly one.
    scans: Sequence[str]
    #: None if it is named after the whole scan.
    frame: int | None = None
    #: A folder that its path has and its scan's path lacks, which may name a class.
    folder: str = ""


def find_scans_and_masks(files: Files, remarks: Remarks) -> tuple[Files, list[MaskFile], list[str]]:
    """Return the scans, the masks that are pictures, and the DICOM segmentations."""
    pictures, others = scans_and_other_dicom(files)
    segmentations: dict[str, None] = {}
    if others:
        from wardround.imaging.dicom.reading import is_segmentation

        segmentations = dict.fromkeys(name for name in others if is_segmentation(files[name]))
    remarks.count([name for name in others if name not in segmentations], NOT_IMAGES)
    pictures = Files(pictures.folder, [name for name in pictures if not _REPEATS.search(name)])
    return *_without_masks(pictures), list(segmentations)


def _without_masks(pictures: Files) -> tuple[Files, list[MaskFile]]:
    suspects = [name for name in pictures if _is_in_masks(name) or _signs_of_mask(name)]
    if not suspects:
        return pictures, []
    index = _ScanIndex(name for name in pictures if not _is_in_masks(name))
    masks = []
    for name in suspects:
        mask = index.scan_of(name)
        if mask.scans or _is_in_masks(name):
            masks.append(mask)
    taken = {mask.name for mask in masks}
    scans = [name for name in pictures if name not in taken]
    return (Files(pictures.folder, scans), masks) if scans else (pictures, [])


def _is_in_masks(name: str) -> bool:
    return suffix_of(name) in PICTURE_SUFFIXES and bool(_ONLY_MASKS.search(name.casefold()))


def _signs_of_mask(name: str) -> int:
    """Count the signs that a file is a mask: one in its name, and one in its folder."""
    if suffix_of(name) not in PICTURE_SUFFIXES:
        return 0
    *folders, stem = without_suffix(plain_path(name)).split("/")
    innermost = takewhile(lambda folder: not _IMAGE_FOLDER.fullmatch(folder), reversed(folders))
    return bool(_MARKED.fullmatch(stem)) + any(map(_MASK_FOLDER.fullmatch, innermost))


def _without_kind(folders: Iterable[str], kind: re.Pattern[str]) -> list[str]:
    """Drop `images` or `masks` from a path. Of `train_masks`, `train` stays."""
    kept = (match[1] if (match := kind.fullmatch(folder)) else folder for folder in folders)
    return list(filter(None, kept))


class _ScanIndex:
    def __init__(self, scans: Iterable[str]) -> None:
        self._by_key: dict[str, list[str]] = {}
        for name in scans:
            *folders, file = plain_path(name).split("/")
            path = without_layout("/".join([*_without_kind(folders, _IMAGE_FOLDER), file]))
            for key in {path, without_suffix(path)}:
                self._by_key.setdefault(key, []).append(name)

    def scan_of(self, mask: str) -> MaskFile:
        for key, frame, folder in _readings(mask):
            # An image that is called a_seg.png may have the mask masks/a_seg.png.
            scans = [
                scan
                for scan in self._by_key.get(without_layout(key), ())
                if _is_in_masks(mask) or _signs_of_mask(scan) < _signs_of_mask(mask)
            ]
            if scans:
                if len(scans) > 1:
                    split = split_in_path(key)
                    scans = [scan for scan in scans if _split_of(scan) == split] or scans
                return MaskFile(mask, scans, frame, folder)
        return MaskFile(mask, ())


def _split_of(scan: str) -> str | None:
    *folders, file = plain_path(scan).split("/")
    return split_in_path("/".join([*_without_kind(folders, _IMAGE_FOLDER), file]))


def _readings(mask: str) -> Iterator[tuple[str, int | None, str]]:
    """Yield what a mask's path may mean, plainest first: a scan's key, a frame and a class."""
    *folders, stem = without_suffix(plain_path(mask)).split("/")
    folders = _without_kind(_without_kind(folders, _IMAGE_FOLDER), _MASK_FOLDER)
    marked = _MARKED.fullmatch(stem)
    stems = [stem, marked[1] or marked[2]] if marked else [stem]
    without_one = ((folders[:n] + folders[n + 1 :], f) for n, f in enumerate(folders))
    for kept, folder in [(folders, ""), *without_one]:
        for path in ("/".join([*kept, stem]) for stem in stems):
            yield path, None, folder
            if match := _FRAME.fullmatch(path):
                yield match[1], int(match[2]), folder
