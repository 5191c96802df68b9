"""Read users' text files, and write ours so that a crash never leaves half of one."""

import errno
import functools
import hashlib
import json
import os
import stat
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

from wardround.core.errors import DiskFullError, InputError, Problems

MAX_TEXT_BYTES = 512 * 2**20
#: The longest name of a file that common file systems allow.
MAX_NAME_BYTES = 255
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def reading(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> Iterator[None]:
    """Refuse a file past the limit, and name the file if the block cannot read it."""
    require_not_pipe(path)
    try:
        if path.stat().st_size > max_bytes:
            raise InputError(f"{path} is larger than the limit of {max_bytes // 2**20:,} MB.")
        yield
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from error
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from error


def require_not_pipe(path: Path) -> None:
    """Reading a pipe or a device may never end. A missing file is left for its reader to name."""
    with suppress(OSError):
        if stat.S_IFMT(path.stat().st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
            raise InputError(f"{path} is a pipe or a device, and not a file. Remove it.")


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    with reading(path, max_bytes):
        return path.read_text(encoding="utf-8-sig")


def read_start(path: Path, count: int) -> bytes:
    """Enough to tell what kind of file it is. Empty if it cannot be read."""
    try:
        if not path.is_file():  # opening a pipe would wait for ever
            return b""
        with path.open("rb") as file:
            return file.read(count)
    except OSError:
        return b""


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InputError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"{path} is nested too deeply, or holds too long a number.") from error


def read_versioned(path: Path, latest_format: int) -> Any:
    """A record of ours. Whether it is whole is for the caller to check."""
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
    """A name that would be too long is cut, and gets a hash of its whole to keep it unique."""
    folder, slash, own = name.rpartition("/")
    written, room = os.fsencode(own), MAX_NAME_BYTES - len(os.fsencode(ending))
    if len(written) <= room:
        return name + ending
    mark = f"~{hashlib.sha256(written).hexdigest()[:12]}"
    return f"{folder}{slash}{written[: room - len(mark)].decode(errors='ignore')}{mark}{ending}"


def partial_path(path: Path) -> Path:
    """Where `path` is written until it is whole."""
    return path.with_name(name_with_ending(f".{path.name}", ".partial"))


@contextmanager
def naming_full_disk(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in _NO_ROOM and not isinstance(error, DiskFullError):
            raise DiskFullError(error.errno, error.strerror, str(path)) from error
        raise


@contextmanager
def failing_alone(problems: Problems) -> Iterator[None]:
    """A result that cannot be written, as for its name, costs no other. A full disk ends all."""
    with problems.gathered():
        try:
            yield
        except DiskFullError:
            raise
        except OSError as error:
            raise InputError(f"A result cannot be written: {error}.") from error


@contextmanager
def replacing(path: Path, *, private: bool = False) -> Iterator[Path]:
    """A file to write, which takes the place of `path` only once it is whole and on disk.

    Only its owner can read a `private` one.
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
    """Hidden ones, which file managers leave, do not count."""
    return any(not entry.name.startswith(".") for entry in folder.iterdir())


def make_folder(path: Path, *, private: bool = False) -> Path:
    """With `private`, each folder that has to be made on the way is its owner's alone."""
    try:
        with naming_full_disk(path):
            missing = [above for above in reversed(path.parents) if not above.exists()]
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
