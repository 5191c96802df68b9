"""Run the `wardround` command in a real process, without waiting for PyTorch's import each time.

Each process is forked from one that has imported only libraries, so wardround starts afresh.
"""

import multiprocessing
import os
import runpy
import signal
import sys

_CONTEXT = multiprocessing.get_context("forkserver")
# The first optimiser imports torch._dynamo.
_CONTEXT.set_forkserver_preload(
    ["torch._dynamo", "matplotlib.figure", "nvflare", "scipy.stats", "pydicom", "pytest"]
)


class Command:
    """Works in `folder`, and appends all that it prints to `log`."""

    def __init__(self, words, folder, log):
        log.touch()
        arguments = [str(word) for word in words], folder, log, dict(os.environ)
        self._process = _CONTEXT.Process(target=_run, args=arguments)
        self._process.start()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()

    def is_running(self):
        return self._process.is_alive()

    def send_signal(self, number):
        if self.is_running():
            os.kill(self._process.pid, number)

    def kill(self):
        self._process.kill()
        self._process.join()

    def wait(self):
        """Return the exit status, or None if it hangs."""
        self._process.join(300)
        return self._process.exitcode


def _run(words, folder, log, environment):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    with log.open("ab") as file:
        for descriptor in (1, 2):
            os.dup2(file.fileno(), descriptor)
    # A test runner in the background passes on that Ctrl-C is ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    sys.argv = ["wardround", *words]
    runpy.run_module("wardround", run_name="__main__")
