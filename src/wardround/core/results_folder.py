"""Keep the --out folder of `predict` and `evaluate` private, and protect earlier results in it.

A hidden record lists the result files, and the model and inputs that they came from. They may be
replaced only by the same model, run on the same inputs or on those and more.
"""

import hashlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from pydantic import BaseModel, ValidationError

from wardround.core.errors import InputError, some_of
from wardround.core.files import holds_files, locked, make_folder, read_json, write_json
from wardround.core.seeds import digest


@dataclass(frozen=True)
class Footprint:
    """What a command is about to read and write."""

    #: For each input's name, the files, folders and strings that its results depend on.
    reads: Mapping[str, Sequence[Path | str]]
    #: Files and folders within --out. "." stands for any.
    writes: Sequence[str] = (".",)


class _Record(BaseModel):
    #: The hash of the model's tensors.
    model: str
    #: The hash of each input and result file, by name. `files` is None until writing has finished.
    inputs: dict[str, str]
    files: dict[str, str] | None = None


@contextmanager
def claim_results(
    out: Path,
    verb: str,
    model: str,
    footprint: Footprint,
    on_moved: Callable[[Path], None] | None = None,
) -> Iterator[set[str]]:
    """Lock `out` while the block writes results, and record them afterwards.

    If existing files would be lost, raise InputError before anything is written. With `on_moved`,
    move them to a new folder instead, and call it with that folder. The block must add the inputs
    that got no result to the yielded set.
    """
    file = _record_file(out, verb)
    now = _Record(model=model, inputs={n: _hash_all(read) for n, read in footprint.reads.items()})
    earlier, before = _read(file), _stamps(out, footprint.writes)
    loss = _what_would_be_lost(file, earlier, now, sorted(before)) if before else None
    if loss and not on_moved:
        raise InputError(f"{out} {loss}. Nothing was written. Choose a new folder for --out.")
    # Make only an empty folder private. Any other keeps its permissions, but gets private results.
    if not holds_files(make_folder(out, private=True)):
        with suppress(PermissionError):
            out.chmod(0o700)
    with locked(file.with_suffix(".lock")):
        if _read(file) != earlier:
            raise InputError(f"Another process has just written into {out}. Choose another --out.")
        if loss and on_moved:
            on_moved(_move_aside(out, before))
        write_json(file, now.model_dump(), private=True)
        # The record's mtime marks when writing stopped. Unlike a write, utime works on a full disk.
        os.utime(file, (0, 0))
        failed: set[str] = set()
        try:
            yield failed
        finally:
            os.utime(file)
        after = _stamps(out, footprint.writes)
        written = [name for name, stamp in after.items() if before.get(name) != stamp]
        for name in written:
            (out / name).chmod(0o600)
        if earlier and failed.isdisjoint(earlier.inputs):
            # Delete stale results, such as the picture of a frame that is no longer the best.
            for name in (after.keys() & (earlier.files or {}).keys()).difference(written):
                (out / name).unlink()
        now.inputs = {name: sha256 for name, sha256 in now.inputs.items() if name not in failed}
        now.files = {name: _hash(out / name) for name in written}
        write_json(file, now.model_dump(), private=True)


def predicting_model(out: Path) -> str:
    """Return the hash of the model that is predicting into `out`, or "" if none is recorded."""
    record = _read(_record_file(out, "predict"))
    return record.model if record else ""


def _what_would_be_lost(
    record: Path, earlier: _Record | None, now: _Record, existing: Sequence[str]
) -> str | None:
    if earlier is None:
        return f"already holds {some_of(existing)}, which could be overwritten"
    if earlier.model != now.model:
        return "holds the results of another model"
    if changed := [name for name, old in earlier.inputs.items() if now.inputs.get(name) != old]:
        return f"holds the results of input that is now missing or different: {some_of(changed)}"
    out, recorded = record.parent, earlier.files or {}
    foreign = [n for n in existing if n in recorded and _hash(out / n) != recorded[n]]
    # An interrupted run left no list of its files, but any file changed since then is the user's.
    if earlier.files is None and (stopped := record.stat().st_mtime_ns):
        foreign = [name for name in existing if (out / name).lstat().st_ctime_ns > stopped]
    # The same inputs give the same file names, so only new inputs can overwrite a user's file.
    if earlier.inputs != now.inputs:
        foreign += [name for name in existing if name not in recorded]
    return f"holds files that were changed or added since: {some_of(foreign)}" if foreign else None


def _move_aside(out: Path, names: Iterable[str]) -> Path:
    folder = next(path for n in count(1) if not (path := out / f"earlier-{n}").exists())
    for name in names:
        make_folder((folder / name).parent, private=True)
        (out / name).rename(folder / name)
    return folder


def _record_file(out: Path, verb: str) -> Path:
    return out / f".wardround-{verb}.json"


def _read(file: Path) -> _Record | None:
    try:
        return _Record.model_validate(read_json(file)) if file.exists() else None
    except ValidationError as error:
        raise InputError(f"{file} is damaged. Choose a new folder for --out.") from error


def _stamps(out: Path, places: Iterable[str]) -> dict[str, tuple[int, int]]:
    """Map each file at or under `places` to its inode and mtime, which a rewrite changes."""
    stamps = {}
    for path in (path for place in places for path in _files_at(out / place)):
        status = path.lstat()
        stamps[path.relative_to(out).as_posix()] = status.st_ino, status.st_mtime_ns
    return stamps


def _files_at(place: Path) -> list[Path]:
    """Return the file itself, or all files under a folder except the hidden ones."""
    if not place.is_dir():
        return [place] if os.path.lexists(place) else []
    found = (path for path in place.rglob("*") if not path.is_dir())
    return sorted(path for path in found if "/." not in f"/{path.relative_to(place).as_posix()}")


def _hash_all(sources: Sequence[Path | str]) -> str:
    return digest([s if isinstance(s, str) else [*map(_hash, _files_at(s))] for s in sources])


def _hash(path: Path) -> str:
    """Hash a file. An unreadable one gives "", and is reported later by the code that reads it."""
    if path.is_file():
        with suppress(OSError), path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    return ""
