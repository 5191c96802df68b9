"""The --out of `predict` and `evaluate`. It is its owner's alone, and loses no earlier result.

A hidden record says which model and inputs the results are of, and which files are results. Only
the same model on the same inputs, with or without more of them, may replace those files.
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

    #: For each input by its name, the files, folders and texts that its results rest on.
    reads: Mapping[str, Sequence[Path | str]]
    #: Files and folders within --out. "." stands for any.
    writes: Sequence[str] = (".",)


class _Record(BaseModel):
    #: The hash of the model's tensors.
    model: str
    #: These hold a hash under each name. The files are None while they are being written.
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
    """Refuse `out` before a byte is written, unless nothing in it would be lost.

    Given `on_moved`, files that would be lost go to a new folder instead, which it is told. The
    block writes the results. To the set that it is given, it adds the inputs that got none.
    """
    file = _record_file(out, verb)
    now = _Record(model=model, inputs={n: _hash_all(own) for n, own in footprint.reads.items()})
    earlier, before = _read(file), _stamps(out, footprint.writes)
    loss = _what_would_be_lost(file, earlier, now, sorted(before)) if before else None
    if loss and not on_moved:
        raise InputError(f"{out} {loss}. Nothing was written. Choose a new folder for --out.")
    # A folder that holds other things too stays as it is shared. The results in it are private.
    if not holds_files(make_folder(out, private=True)):
        with suppress(PermissionError):
            out.chmod(0o700)
    with locked(file.with_suffix(".lock")):
        if _read(file) != earlier:
            raise InputError(f"Another process has just written into {out}. Choose another --out.")
        if loss and on_moved:
            on_moved(_move_aside(out, before))
        write_json(file, now.model_dump(), private=True)
        # The record's time says when the writing stopped. Setting it works on a full disk too.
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
            # Such as the picture of a frame that, with another threshold, is no longer the best.
            for name in (after.keys() & (earlier.files or {}).keys()).difference(written):
                (out / name).unlink()
        now.inputs = {name: sha256 for name, sha256 in now.inputs.items() if name not in failed}
        now.files = {name: _hash(out / name) for name in written}
        write_json(file, now.model_dump(), private=True)


def predicting_model(out: Path) -> str:
    """The hash of the model whose predictions go into `out`, for results that must name it."""
    record = _read(_record_file(out, "predict"))
    return record.model if record else ""


def _what_would_be_lost(
    record: Path, earlier: _Record | None, now: _Record, there: Sequence[str]
) -> str | None:
    if earlier is None:
        return f"already holds {some_of(there)}, which could be overwritten"
    if earlier.model != now.model:
        return "holds the results of another model"
    if others := [name for name, own in earlier.inputs.items() if now.inputs.get(name) != own]:
        return f"holds the results of input that is now missing or different: {some_of(others)}"
    out, ours = record.parent, earlier.files or {}
    foreign = [name for name in there if name in ours and _hash(out / name) != ours[name]]
    # After an interruption no list says which files were written, but a later one is not ours.
    if earlier.files is None and (stopped := record.stat().st_mtime_ns):
        foreign = [name for name in there if (out / name).lstat().st_ctime_ns > stopped]
    # The same inputs lead to the same names, so only a new one can meet a file of the user's own.
    if earlier.inputs != now.inputs:
        foreign += [name for name in there if name not in ours]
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
    """Each file at or under these places, with what changes when it is written again."""
    stamps = {}
    for path in (path for place in places for path in _files_at(out / place)):
        status = path.lstat()
        stamps[path.relative_to(out).as_posix()] = status.st_ino, status.st_mtime_ns
    return stamps


def _files_at(place: Path) -> list[Path]:
    """Without the hidden ones in a folder, which file managers leave."""
    if not os.path.isdir(place):  # noqa: PTH112, as Path.is_dir raises for too long a name
        return [place] if os.path.lexists(place) else []
    found = (path for path in place.rglob("*") if not path.is_dir())
    return sorted(path for path in found if "/." not in f"/{path.relative_to(place).as_posix()}")


def _hash_all(sources: Sequence[Path | str]) -> str:
    return digest([s if isinstance(s, str) else [*map(_hash, _files_at(s))] for s in sources])


def _hash(path: Path) -> str:
    """Empty for a file that cannot be read, which its reader will name."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return ""
