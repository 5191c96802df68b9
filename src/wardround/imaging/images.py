"""Find the image and clip files in a folder. No pixels are read."""

import os
import posixpath
import unicodedata
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from wardround.core.errors import InputError, Remarks, some_of
from wardround.core.files import read_start

PICTURE_SUFFIXES = {".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".webp", ".gif"}
DICOM_SUFFIXES = {".dcm", ".dicom", ".ima"}
VIDEO_SUFFIXES = {".mp4", ".m4v", ".mov", ".avi"}
# We cannot decode these. They still count as scans, so that the user is told about them.
UNREAD_SUFFIXES = {".mkv", ".webm", ".wmv", ".mpg", ".mpeg", ".heic", ".jp2"}
# Our own output files end in these, so that they are never mistaken for scans.
OVERLAY_SUFFIX, REPORT_SUFFIX = ".overlay.png", ".sr.dcm"
NOT_IMAGES = "DICOM files that are not images, and are passed over"

_SCAN_SUFFIXES = PICTURE_SUFFIXES | DICOM_SUFFIXES | VIDEO_SUFFIXES | UNREAD_SUFFIXES
_TEXT_SUFFIXES = {".txt", ".csv", ".json", ".xml", ".yaml"}
_ARCHIVE_SUFFIXES = {".zip", ".tar", ".tgz", ".gz", ".7z", ".rar"}
_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN"}


class Files(Mapping[str, Path]):
    """Maps relative names to paths. It stores only the names, since paths take much memory."""

    def __init__(self, folder: Path, names: Iterable[str]) -> None:
        self.folder = folder
        self._names = sorted(names)
        self._elsewhere: Mapping[str, Path] = {}

    def with_others(self, others: Mapping[str, Path]) -> Files:
        """Add files from another folder, as if they lay in this one. They must be no scans."""
        joined = Files(self.folder, {*self, *others})
        added = {name: path for name, path in others.items() if name not in self}
        joined._elsewhere = {**self._elsewhere, **added}
        return joined

    def __contains__(self, name: object) -> bool:
        place = bisect_left(self._names, str(name))
        return self._names[place : place + 1] == [name]

    def __getitem__(self, name: str) -> Path:
        if name not in self:
            raise KeyError(name)
        return self._elsewhere.get(name) or self.folder / name

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def list_files(folder: Path) -> Files:
    """List every file under the folder that is not hidden, sorted by name."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.")
    files: list[str] = []
    ancestors: dict[Path, set[str]] = {folder: set()}
    for parent, children, names in os.walk(folder, onerror=_refuse_unreadable, followlinks=True):
        visited, real = ancestors.pop(Path(parent)), os.path.realpath(parent)
        if real in visited:  # a link back up the tree
            children.clear()
            continue
        children[:] = [c for c in children if not c.startswith(".") and c not in _SYSTEM_FOLDERS]
        ancestors |= dict.fromkeys((Path(parent, child) for child in children), visited | {real})
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        files += (prefix + name for name in names if not name.startswith("."))
    return Files(folder, files)


def names_at_top(names: Collection[str]) -> list[str]:
    """Return the files at the top, and in the one folder into which an export was unpacked."""
    folders = {posixpath.dirname(name) for name in names} - {""}
    tops = {"", posixpath.commonpath(folders) if folders else ""}
    # An export without its images lies beside their folder.
    exports = {posixpath.dirname(n) for n in names if n.endswith(("/data.yaml", "/obj.data"))}
    if len(exports) == 1 and "data.yaml" not in names and "classes.txt" not in names:
        tops |= exports
    return [name for name in names if posixpath.dirname(name) in tops]


def archive_hint(names: Iterable[str]) -> str:
    """Return advice to add to an error about missing files, if they may be in an archive."""
    archives = [
        name
        for name in names
        if suffix_of(name) in _ARCHIVE_SUFFIXES and not name.endswith((".csv.gz", ".nii.gz"))
    ]
    return f" If they are in {some_of(archives)}, unpack it." if archives else ""


def _refuse_unreadable(error: OSError) -> None:
    raise InputError(f"{error.filename} cannot be read: {error.strerror}.") from error


def suffix_of(name: str) -> str:
    return posixpath.splitext(name)[1].lower()


def without_suffix(name: str) -> str:
    """Remove a known image suffix only. A DICOM file's name is often a UID, with dots in it."""
    return posixpath.splitext(name)[0] if suffix_of(name) in _SCAN_SUFFIXES else name


def is_dicom(path: Path) -> bool:
    """Whether a file is meant to be DICOM, even if it is damaged. DICOMDIR does not count."""
    if path.name.upper() == "DICOMDIR":
        return False
    if path.suffix.lower() in DICOM_SUFFIXES:
        return True
    start = read_start(path, 132)
    # Old files lack the preamble, and begin with one of the first tags of group 8.
    return start[128:] == b"DICM" or (start[:2] == b"\x08\x00" and start[3:4] == b"\x00")


def may_be_scan(files: Files, name: str) -> bool:
    suffix = suffix_of(name)
    return suffix in _SCAN_SUFFIXES or (suffix not in _TEXT_SUFFIXES and is_dicom(files[name]))


def find_scans(files: Files, remarks: Remarks) -> Files:
    """Return the images and clips among the files. Raise InputError if there are none."""
    scans, others = scans_and_other_dicom(files)
    remarks.count(others, NOT_IMAGES)
    return scans


def scans_and_other_dicom(files: Files) -> tuple[Files, list[str]]:
    scans: list[str] = []
    others: list[str] = []
    for name in files:
        suffix = suffix_of(name)
        if suffix in _TEXT_SUFFIXES or name.endswith((OVERLAY_SUFFIX, REPORT_SUFFIX)):
            continue
        if suffix in _SCAN_SUFFIXES and suffix not in DICOM_SUFFIXES:
            scans.append(name)
        elif is_dicom(files[name]):
            from wardround.imaging.dicom.reading import may_hold_image

            (scans if may_hold_image(files[name]) else others).append(name)
    if not scans:
        raise InputError(
            f"{files.folder} holds no image or clip: no PNG, JPEG, TIFF, DICOM, MP4 or AVI file."
            + archive_hint(files)
        )
    return Files(files.folder, scans), others


def plain_path(name: str) -> str:
    """Normalise a path typed on any system: macOS splits accents, and Windows ignores case."""
    slashed = name.strip().replace("\\", "/").removeprefix("./")
    return unicodedata.normalize("NFC", slashed).casefold()
