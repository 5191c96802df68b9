"""Find a task by name. Built-in tasks and plug-ins register in the same entry point group."""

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
        task_class = entry.load()
        if not (isinstance(task_class, type) and issubclass(task_class, Task)):
            raise InputError(f"The task '{name}', {entry.value}, is no subclass of `Task`.")
        missing = sorted(task_class.__abstractmethods__) + ["metrics"] * (
            not hasattr(task_class, "metrics")
        )
        if missing:
            raise InputError(f"The task '{name}', {entry.value}, lacks {' and '.join(missing)}.")
        task = task_class()
        task.name = name
        return task
    raise InputError(f"there is no task '{name}'. {suggest(name, task_names())}")


def text_beside(task: Task, file: str) -> str | None:
    """The text of a file in the folder of the task's module, such as its demo.toml."""
    path = Path(inspect.getfile(type(task))).with_name(file)
    return read_text(path) if path.is_file() else None
