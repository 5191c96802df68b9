"""Read users' text files, and write ours so that a crash never leaves half of one."""

import functools
import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from wardround.core.errors import InputError

MAX_TEXT_BYTES = 512 * 2**20


@contextmanager
def reading(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> Iterator[None]:
    """Refuse a file past the limit, and name the file if the block cannot read it."""
    try:
        if path.stat().st_size > max_bytes:
            raise InputError(f"{path} is larger than the limit of {max_bytes // 2**20:,} MB.")
        yield
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from error
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror or error}.") from error


def read_text(path: Path) -> str:
    with reading(path):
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


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A file to write, which takes the place of `path` only once it is whole and on disk."""
    partial = path.with_name(f".{path.name}.partial")
    yield partial
    with partial.open("rb+") as file:
        os.fsync(file.fileno())
    partial.replace(path)


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


def write_json(path: Path, content: Any) -> None:
    text = json.dumps(content, indent=2, allow_nan=False)
    write_bytes(path, f"{text}\n".encode())


def holds_files(folder: Path) -> bool:
    """Hidden ones, which file managers leave, do not count."""
    return any(not entry.name.startswith(".") for entry in folder.iterdir())


def make_folder(path: Path, *, private: bool = False) -> Path:
    try:
        path.mkdir(mode=0o700 if private else 0o777, parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"The folder {path} cannot be made: {error.strerror}.") from error
    return path
