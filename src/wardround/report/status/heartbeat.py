"""status.json, which a run rewrites every second, and what it tells of the run's process.

The run's lock is never tried: a run that started at that moment would be refused.
"""

import json
import os
import socket
import time
from dataclasses import asdict, dataclass, fields
from pathlib import Path
from typing import Any, Literal, Self

import psutil

from wardround.core.errors import InputError
from wardround.core.files import read_text

HEARTBEAT_FILE = "status.json"
_SILENT_AFTER_SECONDS = 60

#: With "left", the process ended without an error, although a site may still lack the model.
Ending = Literal["interrupted", "failed", "left"]
State = Literal["running", "silent", "stopped", "killed", "finished"]


@dataclass(frozen=True)
class Heartbeat:
    time: float
    machine: str
    pid: int
    ending: Ending | None
    #: The site whose folder this is. None for the coordinator's.
    site: str | None
    #: False if the study only tests given models.
    trains: bool
    stage: str
    roles: dict[str, str]
    #: For each site, whether it is "connected", what it is "doing", and how much is "done".
    sites: dict[str, dict[str, Any]]

    def as_json(self) -> str:
        return json.dumps(asdict(self), indent=2) + "\n"

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """Return None if the run has none, or a power cut has left it damaged."""
        try:
            content = json.loads(read_text(folder / HEARTBEAT_FILE))
            return cls(**{field.name: content[field.name] for field in fields(cls)})
        except InputError, ValueError, KeyError, TypeError:
            return None

    @property
    def state(self) -> State:
        if self.ending:
            return "stopped"
        if self.machine == this_machine() and not _is_alive(self.pid):
            return "killed"
        return "silent" if time.time() - self.time > _SILENT_AFTER_SECONDS else "running"


def this_machine() -> str:
    """Name where a process id is valid. A container may have its host's name, but not its ids."""
    return f"{socket.gethostname()} {Path(os.path.realpath('/proc/self/ns/pid')).name}"


def is_held_open(lock: Path) -> bool:
    """Whether one of this user's processes has the file open, as a run has its lock."""
    path = str(lock.resolve())
    processes = psutil.process_iter(["open_files"])
    return any(file.path == path for p in processes for file in p.info["open_files"] or ())


def _is_alive(pid: int) -> bool:
    try:
        return bool(psutil.Process(pid).status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False
