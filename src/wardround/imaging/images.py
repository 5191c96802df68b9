"""Find image files, and read each as the grey picture that a viewer would display."""

import io
import os
import unicodedata
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from wardround.core.errors import InputError

IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg"}
# Scans in these forms must be named, not passed over in silence.
UNREAD_SUFFIXES = {
    ".dcm",
    ".dicom",
    ".tif",
    ".tiff",
    ".bmp",
    ".webp",
    ".gif",
    ".mp4",
    ".avi",
    ".mov",
}
# Ends the name of each picture that we draw, so that none is ever taken for a scan.
OVERLAY_SUFFIX = ".overlay.png"
MAX_PIXELS = 64_000_000
MAX_FILE_BYTES = 512 * 2**20

_SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN"}


def list_files(folder: Path) -> dict[str, Path]:
    """Every file that is not hidden, by its name relative to the folder, in the names' order."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder.")
    files = {}
    ancestors: dict[Path, set[str]] = {folder: set()}
    for parent, children, names in os.walk(folder, onerror=_refuse_unreadable, followlinks=True):
        above, real = ancestors.pop(Path(parent)), os.path.realpath(parent)
        if real in above:  # a link back up the tree
            children.clear()
            continue
        children[:] = [c for c in children if not c.startswith(".") and c not in _SYSTEM_FOLDERS]
        ancestors |= {Path(parent, child): above | {real} for child in children}
        for path in (Path(parent, name) for name in names if not name.startswith(".")):
            files[path.relative_to(folder).as_posix()] = path
    return dict(sorted(files.items()))


def _refuse_unreadable(error: OSError) -> None:
    raise InputError(f"{error.filename} cannot be read: {error.strerror}.") from error


def is_scan(name: str) -> bool:
    is_picture = Path(name).suffix.lower() in IMAGE_SUFFIXES | UNREAD_SUFFIXES
    return is_picture and not name.endswith(OVERLAY_SUFFIX)


def list_scans(source: Path) -> dict[str, Path]:
    """The images that a user means by a file or a folder."""
    if source.is_file():
        return {source.name: source}
    scans = {name: path for name, path in list_files(source).items() if is_scan(name)}
    if not scans:
        raise InputError(f"{source} holds no PNG or JPEG image.")
    return scans


def plain_path(name: str) -> str:
    """One spelling for a path typed on any system: macOS splits accents, Windows ignores case."""
    slashed = name.strip().replace("\\", "/").removeprefix("./")
    return unicodedata.normalize("NFC", slashed).casefold()


class NameIndex:
    """Finds the file that a table means, by any tail of its path, with or without the extension."""

    def __init__(self, names: Iterable[str]) -> None:
        self._exact = dict.fromkeys(names)

    @cached_property
    def _whole(self) -> dict[str, list[str]]:
        whole: dict[str, list[str]] = {}
        for name in self._exact:
            whole.setdefault(plain_path(name), []).append(name)
        return whole

    @cached_property
    def _tails(self) -> dict[str, list[str]]:
        tails: dict[str, list[str]] = {}
        for plain, names in self._whole.items():
            for parts in (plain.split("/"), plain.rpartition(".")[0].split("/")):
                for start in range(len(parts)):
                    tails.setdefault("/".join(parts[start:]), []).extend(names)
        return tails

    def matches(self, written: str) -> list[str]:
        if written in self._exact:
            return [written]
        plain = plain_path(written)
        if found := self._whole.get(plain) or self._tails.get(plain):
            return found
        # A longer path, from the machine where the table was made, ends in the file's whole name.
        parts = plain.split("/")
        endings = ("/".join(parts[start:]) for start in range(1, len(parts)))
        return next((self._whole[ending] for ending in endings if ending in self._whole), [])

    def matches_loosely(self, written: str) -> list[str]:
        """A labelling tool's path may share only the file's own name with ours."""
        return self.matches(written) or self.matches(plain_path(written).rpartition("/")[2])


def read_file(path: Path) -> bytes:
    if path.suffix.lower() in UNREAD_SUFFIXES:
        raise InputError(f"{path} is not PNG or JPEG, the only forms that are read. Convert it.")
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_FILE_BYTES // 2**20} MB.")
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from error


def decode_image(content: bytes, path: Path) -> Image.Image:
    """8-bit grey, turned as its EXIF tag asks. Sizes and boxes refer to this picture."""
    too_large = InputError(f"{path} has more than the limit of {MAX_PIXELS:,} pixels.")
    try:
        image: Image.Image = Image.open(io.BytesIO(content), formats=["PNG", "JPEG"])
        if image.width * image.height > MAX_PIXELS:
            raise too_large
        image.load()
        ImageOps.exif_transpose(image, in_place=True)
    except Image.DecompressionBombError as error:
        raise too_large from error
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"{path} is cut short, damaged, or not a PNG or JPEG image.") from error
    if image.mode.startswith("I"):
        # Pillow would clip at 255. Scanners fill 10 to 16 bits, so scale by the bits in use.
        deep = np.asarray(image)
        white = next(2**bits - 1 for bits in (8, 10, 12, 14, 16) if deep.max() < 2**bits)
        return Image.fromarray((deep * np.float32(255 / white)).round().astype(np.uint8))
    image.info.clear()  # transparency is not part of a scan, and metadata must not reach overlays
    grey = image.convert("L")
    # Of 16-bit colour, Pillow keeps the upper 8 bits. A PNG gives its depth in byte 24.
    if image.format == "PNG" and content[24] == 16 and np.asarray(grey).max() < 64:
        raise InputError(f"{path} is 16-bit colour, and would be read too dark. Save it as grey.")
    return grey


def read_image(path: Path) -> Image.Image:
    return decode_image(read_file(path), path)
