"""Find a task by its name. Ours and plug-ins have the same entry point."""

import inspect
from importlib.metadata import entry_points
from pathlib import Path

from wardround.core.errors import InputError, suggest
from wardround.core.files import read_text
from wardround.core.task import Task

ENTRY_POINT_GROUP = "wardround.tasks"


def task_names() -> list[str]:
    return sorted(entry_points(group=ENTRY_POINT_GROUP).names)


def find_task(name: str) -> Task:
    for entry in entry_points(group=ENTRY_POINT_GROUP, name=name):
        kind = entry.load()
        if not (isinstance(kind, type) and issubclass(kind, Task)):
            raise InputError(f"The task '{name}', {entry.value}, is no subclass of `Task`.")
        absent = sorted(kind.__abstractmethods__) + ["metrics"] * (not hasattr(kind, "metrics"))
        if absent:
            raise InputError(f"The task '{name}', {entry.value}, lacks {' and '.join(absent)}.")
        task = kind()
        task.name = name
        return task
    raise InputError(f"there is no task '{name}'. {suggest(name, task_names())}")


def text_beside(task: Task, file: str) -> str | None:
    """The text of a file in the folder of the task's module, such as its demo.toml."""
    path = Path(inspect.getfile(type(task))).with_name(file)
    return read_text(path) if path.is_file() else None
