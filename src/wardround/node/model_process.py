"""Talk to the process that holds the model. A scan that crashes it cannot take the node along.

Each message is a line of JSON on the process's standard input or output.
"""

import json
import subprocess
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from wardround.core.errors import InputError, WardroundError
from wardround.node import limits


class Greeting(BaseModel):
    """The process's first message, once the model is loaded or could not be."""

    error: str = ""
    task: str = ""
    sha256: str = ""
    reads_volumes: bool = False
    modalities: list[str] = []


class Request(BaseModel):
    source: Path
    out: Path
    #: Above 1 if it replaces an earlier result.
    version: int = 1
    only_if_familiar: bool = False


class Answer(BaseModel):
    outcome: Literal["done", "failed", "passed over", "disk full", "crashed"]
    reason: str = ""
    #: The SOP class of each DICOM file to send, by its path within `out`.
    files: dict[str, str] = {}


class ModelProcess:
    def __init__(self, command: Sequence[str]) -> None:
        self._command = command
        self._process: subprocess.Popen[bytes] | None = None
        self._greeting: Greeting | None = None
        self._lock, self._closed = threading.Lock(), False

    def start(self) -> Greeting:
        """Start the process unless it is running, and wait until it has loaded the model."""
        with self._lock:
            if self._greeting and (
                self._closed or (self._process and self._process.poll() is None)
            ):
                return self._greeting
            self._stop()
            pipe = subprocess.PIPE
            self._process = process = subprocess.Popen(self._command, stdin=pipe, stdout=pipe)
        assert process.stdout
        if not (line := process.stdout.readline()):
            raise WardroundError(f"The model's process ended with status {process.wait()}.")
        if (greeting := Greeting(**json.loads(line))).error:
            raise InputError(greeting.error)
        if self._greeting not in (None, greeting):
            raise WardroundError("The model's folder has changed. Start the node again.")
        self._greeting = greeting
        return greeting

    def answer(self, request: Request) -> Answer:
        process, line = self._process, b""
        assert process and process.stdin and process.stdout
        timer = threading.Timer(limits.ANSWER_SECONDS, process.kill)
        timer.start()
        with suppress(OSError, ValueError):  # a pipe that is broken or closed
            process.stdin.write(request.model_dump_json().encode() + b"\n")
            process.stdin.flush()
            line = process.stdout.readline()
        timed_out = timer.finished.is_set()
        timer.cancel()
        if line.endswith(b"\n"):
            answer = Answer(**json.loads(line))
            if answer.outcome == "crashed":  # after an error of the GPU, only a new process works
                process.kill()
                process.wait()
            return answer
        if (status := process.wait()) and timed_out:
            return Answer(outcome="failed", reason="it took longer than the limit")
        return Answer(outcome="crashed", reason=f"the model's process ended with status {status}")

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._stop()

    def _stop(self) -> None:
        if self._process:
            with suppress(OSError), self._process:
                self._process.kill()
