"""`init`: a first study file."""

from importlib.resources import files
from pathlib import Path

from wardround.core.errors import InputError
from wardround.core.files import make_folder, write_bytes
from wardround.core.registry import find_task, text_beside
from wardround.workflows import StrPath


def init(task: str, out: StrPath = "study.toml") -> Path:
    """Write a commented study file for `task` at `out` (in it, if it is a folder), and return it.

    Raises InputError if the task is unknown, or if the file exists.

        study = wardround.init("detect", out="study.toml")
    """
    plain = files("wardround.core").joinpath("template.toml").read_text(encoding="utf-8")
    template = text_beside(find_task(task), "template.toml") or plain.replace("TASK", task)
    path = Path(out) / "study.toml" if Path(out).is_dir() else Path(out)
    if path.exists():
        raise InputError(f"{path} exists, and is not overwritten. Give another name with --out.")
    make_folder(path.parent)
    write_bytes(path, template.encode())
    return path
