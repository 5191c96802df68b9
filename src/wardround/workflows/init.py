"""`init`: a first study file."""

import os
from importlib.resources import files
from pathlib import Path

from wardround.core.errors import InputError
from wardround.core.files import make_folder, write_bytes
from wardround.core.registry import find_task, text_beside


def init(task: str, out: str | os.PathLike[str] = "study.toml") -> Path:
    """Write a commented study file, at `out` or, if that is a folder, in it."""
    plain = files("wardround.core").joinpath("template.toml").read_text(encoding="utf-8")
    template = text_beside(find_task(task), "template.toml") or plain.replace("TASK", task)
    path = Path(out) / "study.toml" if Path(out).is_dir() else Path(out)
    if path.exists():
        raise InputError(f"{path} exists, and is not overwritten. Give another name with --out.")
    make_folder(path.parent)
    write_bytes(path, template.encode())
    return path
