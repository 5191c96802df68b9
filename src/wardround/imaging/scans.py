"""Check every image and clip of a site by decoding it, and keep its shape and hash."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from itertools import batched, groupby
from pathlib import Path

import torch
from PIL import Image

from wardround.core.cache import Cache
from wardround.core.cases.copies import use_once
from wardround.core.errors import InputError, Remarks
from wardround.core.progress import Progress
from wardround.core.task import Split
from wardround.imaging.formats.recording import LATEST_READER, Region, Stretch, UndecodableError
from wardround.imaging.frames import STALE_REGION, FrameReader, open_recording
from wardround.imaging.images import Files
from wardround.imaging.lookalikes import thumbnail
from wardround.imaging.split_folders import case_key
from wardround.imaging.tables import Row
from wardround.imaging.tables.pixel_sizes import stated_sizes

_CHECKED_AT_ONCE = 64
_STRETCHED = "Files whose pixels are not square, and which are stretched as a viewer shows them"
# More files than both of these are not stray damage, but a faulty download or an unknown format.
_FEW_FILES, _FEW_SHARE = 20, 0.05


@dataclass(frozen=True, slots=True)
class Shape:
    width: int
    height: int
    frames: int
    region: Region | None
    spacing: tuple[float, float] | None
    region_is_stale: bool
    stretch: Stretch | None = None

    @property
    def seen_size(self) -> tuple[int, int]:
        """The width and height of the part that a model sees."""
        left, top, right, bottom = self.region or (0, 0, self.width, self.height)
        return right - left, bottom - top


# Most scans have one of a few shapes, so sharing the objects saves memory.
_shared_shape = lru_cache(maxsize=1024)(Shape)


@dataclass(frozen=True, slots=True)
class Scan:
    folder: Path
    name: str
    shape: Shape
    #: The hash of the pixels that a model sees, so a copy in another format has the same one.
    sha256: str
    #: The Patient ID in the DICOM header. See `Recording` for this and the clues.
    patient: str
    patient_clues: tuple[str, ...] = ()
    reader_version: int = LATEST_READER

    @property
    def path(self) -> Path:
        return self.folder / self.name

    @property
    def is_clip(self) -> bool:
        return self.shape.frames > 1


@dataclass(frozen=True, slots=True)
class Case:
    """An image, or one frame of a clip."""

    scan: Scan
    frame: int
    patient: str
    split: Split

    @property
    def name(self) -> str:
        return self.scan.name

    @property
    def sha256(self) -> str:
        return self.scan.sha256

    @property
    def content(self) -> str:
        """A key that identifies the frame's pixels, for caching what is computed from them."""
        return f"{self.scan.sha256}/{self.frame}"

    @property
    def caption(self) -> str:
        frame = f", frame {self.frame}" if self.scan.is_clip else ""
        return f"{self.scan.name}{frame} ({self.split})"

    def picture(self, reader: FrameReader | None = None) -> Image.Image:
        """Read the frame as a model sees it. Keep one `reader` to go through a clip in order."""
        return (reader or FrameReader()).read(self.scan.path, self.frame, self.scan.reader_version)


def check_scans(
    files: Files,
    thumbnails: Cache,
    remarks: Remarks,
    progress: Progress,
    *,
    reader_version: int = LATEST_READER,
    skip_damaged: bool = False,
) -> list[Scan]:
    """Return the readable scans, and store their thumbnails by hash.

    The order is the same however the site has sorted its files into split folders.
    """
    names = sorted(files, key=case_key)
    scans = []
    damaged: dict[str, str] = {}
    with (
        ThreadPoolExecutor(torch.get_num_threads()) as pool,
        progress.bar("Reading images", len(names)) as advance,
    ):
        for batch in batched(names, _CHECKED_AT_ONCE, strict=False):
            by_hash = {}
            results = pool.map(partial(_check_scan, files.folder, reader_version), batch)
            for name, result in zip(batch, results, strict=True):
                if isinstance(result, UndecodableError):
                    damaged[name] = str(result)
                elif isinstance(result, InputError):
                    remarks.problems.append(str(result))
                else:
                    scan, by_hash[scan.sha256] = result
                    scans.append(scan)
                advance(1)
            thumbnails.store(by_hash)
    _report_damaged(damaged, len(names), remarks, skip=skip_damaged)
    remarks.count([scan.name for scan in scans if scan.shape.stretch], _STRETCHED)
    remarks.count([scan.name for scan in scans if scan.shape.region_is_stale], STALE_REGION)
    return scans


def _report_damaged(errors: Mapping[str, str], total: int, remarks: Remarks, *, skip: bool) -> None:
    are_few = len(errors) < total and len(errors) <= max(_FEW_FILES, _FEW_SHARE * total)
    if errors and skip and are_few:
        remarks.notes.append(
            f"Damaged files, which are left out ({len(errors)}): {', '.join(errors)}."
        )
        return
    advice = ""
    if are_few:
        advice = (
            " To leave out all such files, set skip_damaged = true in the site's table, or give "
            "evaluate --skip-damaged."
        )
    elif skip:
        advice = f" {len(errors)} of {total} files are so, which is too many for skip_damaged."
    # The advice goes with the first, since a long list of problems is cut off.
    remarks.problems += (error + advice * (not n) for n, error in enumerate(errors.values()))


def _check_scan(folder: Path, reader_version: int, name: str) -> tuple[Scan, bytes] | InputError:
    content, count = hashlib.sha256(), 0
    try:
        recording = open_recording(folder / name, reader_version)
        for frame in recording.frames():
            seen = recording.seen(frame)
            if not count:
                small = thumbnail(seen)
                content.update(str(seen.size).encode())
            content.update(seen.tobytes())
            count += 1
    except InputError as error:
        return error
    region, spacing = recording.region, recording.spacing
    shape = _shared_shape(
        *frame.size, count, region, spacing, recording.region_is_stale, recording.stretch
    )
    patient, clues = recording.patient, recording.patient_clues
    return Scan(folder, name, shape, content.hexdigest(), patient, clues, reader_version), small


def with_sizes(scans: Sequence[Scan], rows: Mapping[str, Row], remarks: Remarks) -> list[Scan]:
    """Give each scan the pixel size that its row states, unless it has a calibration."""
    sizes, sized = stated_sizes(rows, remarks), []
    for scan in scans:
        if size := sizes.get(scan.name):
            with remarks.problems.gathered():
                spacing = size.reconciled(scan.shape.spacing, scan.name, scan.shape.stretch)
                scan = replace(scan, shape=replace(scan.shape, spacing=spacing))
        sized.append(scan)
    return sized


def without_copies[CaseT: Case](
    cases: Sequence[CaseT],
    remarks: Remarks,
    choose: Callable[[list[CaseT]], CaseT | None] = lambda copies: copies[0],
) -> list[CaseT]:
    return use_once(cases, lambda case: case.content, lambda case: case.name, remarks, choose)


def contents_of(cases: Iterable[Case]) -> Iterator[tuple[str, str, Split]]:
    """Yield each file's hash, name and split once, for `Survey.contents`."""
    for scan, frames in groupby(cases, key=lambda case: case.scan):
        yield scan.sha256, scan.name, next(frames).split


def describe_scans(cases: Iterable[Case]) -> dict[str, Counter[str]]:
    """Count the cases by size, region, spacing and clip length, for `Survey.facts`."""
    sizes, regions, spacings, lengths = (Counter[str]() for _ in range(4))
    for shape, count in Counter(case.scan.shape for case in cases).items():
        sizes[f"{shape.width} x {shape.height}"] += count
        spacing, region = shape.spacing, shape.region
        spacings[f"{spacing[0]:.3g} x {spacing[1]:.3g}" if spacing else "not stated"] += count
        if region:
            regions[f"{region.right - region.left} x {region.bottom - region.top}"] += count
        if shape.frames > 1:
            lengths[f"{shape.frames} frames"] += count
    return {
        "Size in pixels": sizes,
        "Cut to an ultrasound region of": regions,
        "Spacing in mm": spacings,
        "From a clip of": lengths,
    }
