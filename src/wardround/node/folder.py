"""The node's folder: where its files lie, and how they are made to outlast a power cut."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from wardround.core.errors import InputError
from wardround.core.files import locked, make_folder
from wardround.node import limits


class Folder:
    def __init__(self, root: Path) -> None:
        self.root = root.absolute()
        self.ledger = self.root / "ledger.sqlite"
        self.received, self.results = self.root / "received", self.root / "results"
        self._unfinished = self.root / ".unfinished"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Make the folder and lock it. Raise InputError if it is another node's, or a user's."""
        with locked(make_folder(self.root, private=True) / ".wardround-listen.lock"):
            for folder in (self.received, self.results):
                if not self.ledger.exists() and folder.is_dir() and any(folder.iterdir()):
                    raise InputError(
                        f"{folder} holds files, and there is no {self.ledger.name} that knows "
                        "them. Choose a new folder for --out."
                    )
            remove(self._unfinished)
            for folder in (self.received, self.results, self._unfinished):
                make_folder(folder, private=True)
            sync(self.root)
            yield

    def scan(self, job: str, key: str) -> Path:
        return self.received / job / f"{key}.dcm"

    def unfinished(self) -> Path:
        """Return a new name for a file or folder that is renamed once it is complete."""
        return self._unfinished / uuid.uuid4().hex

    def room(self) -> int:
        """How many bytes scans may still take."""
        disk = shutil.disk_usage(self.root)
        return disk.free - min(limits.RESERVE_BYTES, disk.total // 10)

    def place(self, unfinished: Path, path: Path) -> None:
        """Rename a synced file or folder, and sync the folders that name it."""
        is_new = not path.parent.exists()
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        unfinished.replace(path)
        sync(path.parent)
        if is_new:
            sync(path.parent.parent)


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
