"""Read users' files with clear errors, and write files atomically."""

import errno
import functools
import hashlib
import json
import os
import re
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import chardetng_py
import filelock
import webencodings

from wardround.core.errors import DiskFullError, InputError, Problems

MAX_TEXT_BYTES = 512 * 2**20
#: The longest name of a file that common file systems allow.
MAX_NAME_BYTES = 255
RUN_LOCK = ".wardround-lock"
_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class NotTextError(InputError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is not text in a known encoding. Save it again as UTF-8.")


@contextmanager
def reading(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> Iterator[None]:
    """Refuse a file over `max_bytes`, and turn the block's read errors into InputError."""
    require_not_pipe(path)
    try:
        if path.stat().st_size > max_bytes:
            raise InputError(f"{path} is larger than the limit of {max_bytes // 2**20:,} MB.")
        yield
    except UnicodeDecodeError as error:
        raise NotTextError(path) from error
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from error


def require_not_pipe(path: Path) -> None:
    """Refuse a pipe or device, since reading one may never end. A missing file passes."""
    with suppress(OSError):
        if stat.S_IFMT(path.stat().st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
            raise InputError(f"{path} is a pipe or a device, and not a file. Remove it.")


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    with reading(path, max_bytes):
        return decode_text(path.read_bytes())


def decode_text(content: bytes) -> str:
    """Decode as a browser does: by the byte-order mark, or else by Firefox's detector.

    Every line then ends in a line feed. Call this inside a `reading` block.
    """
    # With a western domain as its hint, a few accents are not taken for Czech or Baltic ones.
    detected = chardetng_py.detect(content, allow_utf8=True, tld=b"fr")
    label = detected.replace("cp874", "windows-874")  # the one name that webencodings lacks
    text: str = webencodings.decode(content, label, errors="strict")[0]
    return text.replace("\r\n", "\n").replace("\r", "\n")


def odd_space_hint(text: str) -> str:
    """Return advice to add to a syntax error, if text pasted from a page may have caused it."""
    if (place := text.find("\N{NO-BREAK SPACE}")) < 0:
        return ""
    return f" Line {text.count('\n', 0, place) + 1} has a non-breaking space. Type a plain one."


def lines_of(text: str) -> Iterator[str]:
    """Yield one line at a time, with its line feed, since a list of them takes much memory."""
    return (line[0] for line in re.finditer(r".*\n|.+", text))


def read_start(path: Path, count: int) -> bytes:
    """Return the file's first `count` bytes, or b"" if it cannot be read."""
    if path.is_file():  # opening a pipe would wait for ever
        with suppress(OSError), path.open("rb") as file:
            return file.read(count)
    return b""


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"{path} is nested too deeply, or holds too long a number.") from error


def read_json_lines(path: Path) -> list[Any]:
    """Read a log with a JSON value on each line, but for a last one that is still being written."""
    return [json.loads(line) for line in read_text(path).split("\n")[:-1]]


def read_xml(path: Path) -> ElementTree.Element:
    try:
        return ElementTree.fromstring(read_text(path).lstrip())
    except ElementTree.ParseError as error:
        raise InputError(
            f"{path} is not valid XML ({error}). Export or download it again."
        ) from error


def read_versioned(path: Path, latest_format: int) -> Any:
    """Read a JSON record, and refuse a newer format. The caller must validate the content."""
    content = read_json(path)
    stored_format = content.get("format") if isinstance(content, dict) else None
    if isinstance(stored_format, int) and stored_format > latest_format:
        raise InputError(f"{path.parent} was made by a later wardround. Upgrade to open it.")
    return content


def sha256_of_file(path: Path) -> str:
    return _hash_once(path, path.stat().st_ctime_ns)


@functools.cache
def _hash_once(path: Path, changed_at: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def name_with_ending(name: str, ending: str) -> str:
    """Append `ending`. If that is too long for a file, shorten the name and add its hash."""
    folder, slash, basename = name.rpartition("/")
    encoded, room = os.fsencode(basename), MAX_NAME_BYTES - len(os.fsencode(ending))
    if len(encoded) <= room:
        return name + ending
    suffix = f"~{hashlib.sha256(encoded).hexdigest()[:12]}"
    return f"{folder}{slash}{encoded[: room - len(suffix)].decode(errors='ignore')}{suffix}{ending}"


def partial_path(path: Path) -> Path:
    """Return the temporary file that is written first, and then renamed to `path`."""
    return path.with_name(name_with_ending(f".{path.name}", ".partial"))


@contextmanager
def naming_full_disk(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in _DISK_FULL_ERRNOS and not isinstance(error, DiskFullError):
            raise DiskFullError(error.errno, error.strerror, str(path)) from error
        raise


@contextmanager
def failing_alone(problems: Problems) -> Iterator[None]:
    """Add the block's input or write error to `problems` and go on. A full disk still raises."""
    with problems.gathered():
        try:
            yield
        except DiskFullError:
            raise
        except OSError as error:
            raise InputError(f"A result cannot be written: {error}.") from error


@contextmanager
def replacing(path: Path, *, private: bool = False) -> Iterator[Path]:
    """Yield a temporary file, which replaces `path` once it is complete and flushed to disk.

    With `private`, only the owner can read the file.
    """
    partial = partial_path(path)
    try:
        with naming_full_disk(path):
            if private:
                partial.unlink(missing_ok=True)
                partial.touch(mode=0o600)
            yield partial
            with partial.open("rb+") as file:
                os.fsync(file.fileno())
            partial.replace(path)
    except BaseException:
        with suppress(OSError):
            partial.unlink()
        raise


def write_bytes(path: Path, content: bytes, *, private: bool = False) -> None:
    with replacing(path, private=private) as partial:
        partial.write_bytes(content)


def write_json(path: Path, content: Any, *, private: bool = False) -> None:
    text = json.dumps(content, indent=2, allow_nan=False)
    write_bytes(path, f"{text}\n".encode(), private=private)


def holds_files(folder: Path) -> bool:
    """Whether the folder has any entry, ignoring the hidden ones that file managers leave."""
    return any(not entry.name.startswith(".") for entry in folder.iterdir())


def is_run(folder: Path) -> bool:
    """Recognise a run by its lock file, or by its content, since copying may drop hidden files."""
    begun = (folder / "run.json").exists() and (folder / "sites").is_dir()
    return begun or (folder / RUN_LOCK).exists()


def make_folder(path: Path, *, private: bool = False) -> Path:
    """Create the folder and its parents. With `private`, only the owner can open the new ones."""
    try:
        with naming_full_disk(path):
            missing = [parent for parent in reversed(path.parents) if not parent.exists()]
            for folder in (*missing, path):
                folder.mkdir(mode=0o700 if private else 0o777, exist_ok=True)
    except DiskFullError:
        raise
    except OSError as error:
        raise InputError(f"The folder {path} cannot be made: {error.strerror}.") from error
    return path


def locked(file: Path) -> AbstractContextManager[object]:
    try:
        # The system frees this lock when its process dies, however it dies.
        with naming_full_disk(file):
            return filelock.FileLock(file).acquire(blocking=False)
    except filelock.Timeout as error:
        raise InputError(f"Another process is writing into {file.parent}.") from error
