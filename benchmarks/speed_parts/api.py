"""Time a verb of the Python API, for a process of its own."""

import logging
import time

import wardround
from wardround.core.registry import find_task


def seconds(task, verb, *arguments, **keywords):
    """After the imports that any program has made by then."""
    logging.getLogger("wardround").setLevel(logging.ERROR)
    function = getattr(wardround, verb)
    find_task(task)
    started = time.perf_counter()
    function(*arguments, **keywords)
    return time.perf_counter() - started
