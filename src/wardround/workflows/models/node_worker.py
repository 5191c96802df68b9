"""The program that holds a DICOM node's model. `node/model_process.py` talks to it."""

import os
import queue
import signal
import sys
import threading
import warnings
from typing import Any

from pydantic import BaseModel

import wardround
from wardround.node.model_process import Greeting, Request


def main(model: str, device: Any, precision: Any) -> None:
    # The node decides when this ends, also if a terminal or systemd signals both.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    warnings.simplefilter("ignore")  # pydicom's quote values, which may be a patient's
    # Whatever a library prints must not be taken for an answer.
    answers = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(2, 1)
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()
    threading.Thread(target=_read_requests, args=(requests,), daemon=True).start()

    def send(message: BaseModel) -> None:
        print(message.model_dump_json(), file=answers, flush=True)

    from wardround.workflows.models.node_results import answer, warm_up

    try:
        loaded = wardround.load(model, device=device, precision=precision)
    except wardround.WardroundError as error:
        send(Greeting(error=str(error)))
        os._exit(2)
    warm_up(loaded)
    task = loaded.task
    send(
        Greeting(
            task=task.name,
            sha256=loaded.sha256,
            reads_volumes=task.reads_volumes,
            modalities=list(task.modalities),
        )
    )
    while True:
        send(answer(loaded, Request.model_validate_json(requests.get())))


def _read_requests(requests: queue.SimpleQueue[bytes]) -> None:
    # Unbuffered, since Python cannot exit while a thread holds the lock of a buffer.
    for line in os.fdopen(0, "rb", buffering=0):
        requests.put(line)
    os._exit(0)  # the node has gone, so stop even in the middle of a scan


if __name__ == "__main__":
    main(*sys.argv[1:])
