"""Read masks that are saved as pictures."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from wardround.core.errors import InputError, some_of
from wardround.imaging.formats.bitmaps import decode_picture
from wardround.imaging.labels.annotations import SiteFiles, check_frame, check_size
from wardround.imaging.labels.class_lists import Legend, find_legend, value_text
from wardround.imaging.labels.drawings import Bitmap
from wardround.imaging.labels.mask_files import MaskFile
from wardround.imaging.labels.mask_values import WHITE, MaskPicture, values_of
from wardround.imaging.labels.outlines import Outlines
from wardround.imaging.scans import Scan

# The usual ways to say yes in a mask of one class.
_YES = {1, WHITE, 2**16 - 1}
_FURTHER_PART = re.compile(r"masks?[_-]\d\.\w+$", re.IGNORECASE)


def read_masks(given: SiteFiles, found: Outlines) -> None:
    files, problems = given.files, given.remarks.problems
    if not (legend := find_legend(files)):
        raise InputError(
            f"{files.folder} does not name its classes. Add classes.txt with a name on each line, "
            "in the order of their numbers in the masks."
        )
    found.classes = legend.classes
    reader, orphans, named = _MaskReader(legend, found), [], set[str]()
    for mask in given.masks:
        named.update(mask.scans)
        if not mask.scans:
            orphans.append(mask.name)
        elif len(mask.scans) > 1:
            problems.append(
                f"{files[mask.name]} could belong to {some_of(mask.scans)}. Rename one."
            )
        elif scan := given.scans.get(mask.scans[0]):
            try:
                with problems.gathered():
                    reader.read(mask, files[mask.name], scan)
            except ValueError as error:
                problems.append(f"{files[mask.name]}: {error}.")
    problems += reader.inconsistencies()
    missing = [name for name in given.scans if name not in named]
    if orphans and missing:
        problems.append(
            f"{files.folder} has masks without an image ({some_of(orphans)}) and images without a "
            f"mask ({some_of(missing)}). Give each pair one name, or remove the spare masks."
        )
    else:
        given.remarks.count(orphans, "Masks that have no image")
        given.remarks.count(
            missing, "Images without a mask are left out. If they show nothing, add a black one"
        )


class _MaskReader:
    def __init__(self, legend: Legend, found: Outlines) -> None:
        self._legend, self._found = legend, found
        self._owners: dict[tuple[str, int, str], str] = {}
        #: For each class whose value classes.txt leaves open, the files that have each value.
        self._files_by_value: dict[str, dict[int, list[str]]] = defaultdict(dict)
        #: The colour that palettes give each label number, and the first file that does.
        self._palette: dict[int, tuple[int, str]] = {}

    def read(self, mask: MaskFile, path: Path, scan: Scan) -> None:
        own_class = self._legend.class_named(mask.folder) if mask.folder else ""
        pages = 0
        for pages, image in enumerate(decode_picture(path, grey=False), 1):
            frame = (mask.frame or 0) + pages - 1
            check_frame(frame, scan.shape)
            check_size(*image.size, scan.shape)
            owner = self._owners.setdefault((scan.name, frame, own_class), mask.name)
            if owner != mask.name and not any(map(_FURTHER_PART.search, (owner, mask.name))):
                raise ValueError(f"{owner} is a mask of {scan.name} too; keep one")
            self._found.begin(scan.name, frame)
            if own_class:
                self._found.state(scan.name, frame, [own_class])
            for drawing in self._drawings(image, mask.name, own_class):
                self._found.add(scan.name, frame, scan.shape, drawing)
        if mask.frame is None and pages < scan.shape.frames:
            raise ValueError(
                f"its clip has {scan.shape.frames} frames, and it does not say which is meant; "
                f"name it {mask.name.rpartition('.')[0]}/FRAME.png, counting frames from 0"
            )

    def _drawings(self, image: Image.Image, name: str, own_class: str) -> Iterator[Bitmap]:
        legend = self._legend
        only = own_class or (legend.classes[0] if len(legend.names) == 1 else "")
        if not own_class and legend.is_explicit and (legend.background or {*legend.names} - _YES):
            only = ""
        picture = values_of(image, legend, one_class=bool(only))
        values = [value for value in picture.present if value != (0 if only else legend.background)]
        if only and len(values) > 1:
            raise ValueError(
                f"it has the values {_listed(values)}, where only '{only}' is expected; save it as "
                f"a white on black PNG, or name each value in {legend.path.name}, as in '2: liver'"
            )
        if not only:
            self._check_values(picture, values, name)
        for value in values:
            if only:
                by_value = self._files_by_value[only]
                by_value.setdefault(WHITE if value in _YES else value, []).append(name)
            yield Bitmap(only or legend.names[value], picture.values == value)

    def _check_values(self, picture: MaskPicture, values: list[int], name: str) -> None:
        legend = self._legend
        if unknown := [value for value in values if value not in legend.names]:
            known = [f"{value_text(value)} ({label})" for value, label in legend.names.items()]
            raise ValueError(
                f"it has the unknown values {_listed(unknown)}, where {legend.path.name} means "
                f"{some_of(known)}; give each class its value there, as in "
                f"'{value_text(unknown[-1])}: {legend.classes[0]}'. Masks of several classes must "
                "not be smoothed or saved as JPEG"
            )
        for place, colour in picture.palette.items():
            usual, other = self._palette.setdefault(place, (colour, name))
            if colour != usual:
                raise ValueError(
                    f"its palette shows the number {place} as {value_text(colour)}, and that of "
                    f"{other} as {value_text(usual)}, so the class is unclear; give each class its "
                    f"colour in {legend.path.name}, as in '#ff0000: {legend.classes[0]}'"
                )

    def inconsistencies(self) -> Iterator[str]:
        """Name the masks of one class whose value is not that of the others."""
        for label, by_value in self._files_by_value.items():
            usual = WHITE if WHITE in by_value else max(by_value, key=lambda v: len(by_value[v]))
            for value, names in by_value.items():
                if value != usual:
                    yield (
                        f"{some_of(names)}: the value {value_text(value)} is unknown, since "
                        f"{by_value[usual][0]} shows '{label}' with another. Save these masks "
                        f"like the others, or name each value in {self._legend.path.name}."
                    )


def _listed(values: list[int]) -> str:
    return some_of([value_text(value) for value in values])
