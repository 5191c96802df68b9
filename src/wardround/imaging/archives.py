"""Read a site whose files are still in a zip archive. Nothing is written into its folder."""

import shutil
import tempfile
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from wardround.core.errors import InputError, WardroundError
from wardround.core.files import naming_full_disk, require_not_pipe
from wardround.imaging.images import Files, list_files, may_be_scan, suffix_of

MAX_UNPACKED_BYTES = 20 * 2**30
MAX_FILES = 1_000_000
_UTF_8_FLAG = 0x800

# Training reads the images again and again, so these folders last until the process ends.
_unpacked: dict[tuple[tuple[Path, int], ...], tuple[tempfile.TemporaryDirectory[str], Path]] = {}


def site_files(data: Path) -> Files:
    """List a site's files. Those of a zip count if `data` is one, or if no image lies outside."""
    if suffix_of(data.name) == ".zip" and data.is_file():
        return list_files(_unpack([data]))
    outside = list_files(data)
    if not (archives := _archives_in(outside)) or any(may_be_scan(outside, n) for n in outside):
        return outside
    inside = list_files(_unpack(archives))
    return inside.with_others(outside)


def with_unpacked(files: Files) -> Files:
    """Add the files in the folder's zips, for labels that were exported without their images."""
    archives = _archives_in(files)
    return files.with_others(list_files(_unpack(archives))) if archives else files


def _archives_in(files: Files) -> list[Path]:
    return [files[name] for name in files if "/" not in name and suffix_of(name) == ".zip"]


def _unpack(archives: Sequence[Path]) -> Path:
    """Unpack into a temporary folder that only this user can open."""
    key = tuple((path, path.stat().st_ctime_ns) for path in archives if path.exists())
    if key not in _unpacked:
        holder = tempfile.TemporaryDirectory(prefix="wardround-")
        # Named after the archive, so that a message about a file says where that is from.
        folders = [Path(holder.name, path.name) for path in archives]
        room = MAX_UNPACKED_BYTES
        try:
            for path, folder in zip(archives, folders, strict=True):
                room -= _extract(path, folder, room)
        except BaseException:
            holder.cleanup()
            raise
        _unpacked[key] = holder, folders[0] if len(folders) == 1 else Path(holder.name)
    return _unpacked[key][1]


def _extract(path: Path, folder: Path, room: int) -> int:
    """Return the number of bytes written."""
    require_not_pipe(path)
    folder.mkdir()
    try:
        with naming_full_disk(folder), zipfile.ZipFile(path) as archive:
            entries = archive.infolist()
            # zipfile never writes more than an entry's stated size.
            size = sum(entry.file_size for entry in entries)
            if size > room or len(entries) > MAX_FILES:
                raise InputError(
                    f"{path} is past the limit of {MAX_UNPACKED_BYTES // 2**30} GB or "
                    f"{MAX_FILES:,} files for a site's archives. Unpack it."
                )
            if size > shutil.disk_usage(folder).free:
                raise InputError(f"{folder.parents[1]} has no room for {path}. Unpack it.")
            for entry in entries:
                entry.filename = _name_of(entry)
                # It drops "..", drives and a leading slash from a name, and makes no links.
                archive.extract(entry, folder)
    except WardroundError:
        raise
    except Exception as error:  # zipfile and its decompressors have no common exception class
        reason = "it has a password" if "password" in str(error) else error
        raise InputError(f"{path} cannot be unpacked ({reason}). Unpack it yourself.") from error
    return size


def _name_of(entry: zipfile.ZipInfo) -> str:
    """PowerShell writes backslashes, and macOS writes UTF-8 without saying so."""
    name = entry.filename.replace("\\", "/")
    if not entry.flag_bits & _UTF_8_FLAG:
        with suppress(UnicodeError):
            return name.encode("cp437").decode()
    return name
