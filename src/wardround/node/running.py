"""Put the node's parts together, and run them until they are told to stop."""

import threading
import warnings
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

from wardround.core.errors import InputError
from wardround.core.progress import Progress
from wardround.node.answering import Answering
from wardround.node.conversation import Desk
from wardround.node.folder import Folder
from wardround.node.inbox import Inbox
from wardround.node.journal import Journal
from wardround.node.ledger import Ledger
from wardround.node.model_process import Greeting, ModelProcess
from wardround.node.outbox import Outbox
from wardround.node.receiver import receiving
from wardround.node.scans import Wanted
from wardround.node.sender import Sender
from wardround.node.settings import Settings, is_loopback


def run_node(
    settings: Settings, command: Sequence[str], progress: Progress, stop: threading.Event
) -> None:
    """Run until `stop` is set. `command` starts the model's process."""
    # pydicom's warnings quote values, which may be a patient's.
    warnings.filterwarnings("ignore", module="pydicom")
    folder, journal = Folder(settings.out), Journal(progress)
    with ExitStack() as stack:
        stack.enter_context(folder.claimed())
        ledger = stack.enter_context(closing(Ledger(folder.ledger)))
        threads = stack.enter_context(ThreadPoolExecutor())
        model = stack.enter_context(closing(ModelProcess(command)))
        stack.callback(stop.set)
        greeting = model.start()
        _note_model(greeting, folder, ledger, journal)
        wanted = Wanted(greeting.reads_volumes, greeting.modalities, settings.modalities)
        desk = Desk(settings, wanted, folder, Inbox(folder, ledger), journal)
        outbox = Outbox(folder, ledger, sends=settings.destination is not None)
        _announce(settings, stack.enter_context(receiving(desk)), outbox.count(), journal)

        parts = [threads.submit(Answering(desk, ledger, outbox, model, stop).run)]
        if destination := settings.destination:
            parts.append(threads.submit(Sender(settings, destination, outbox, journal).run, stop))
        # A part ends by itself only on an error. Then all stop, so that a supervisor can restart.
        while not stop.wait(0.2):
            for part in parts:
                if part.done():
                    part.result()


def _note_model(greeting: Greeting, folder: Folder, ledger: Ledger, journal: Journal) -> None:
    with ledger.transaction() as database:
        task, sha256 = database.execute("SELECT * FROM model").fetchone() or (greeting.task, "")
        if task != greeting.task:
            raise InputError(
                f"{folder.root} belongs to a node for `{task}`, and this model is for "
                f"`{greeting.task}`. Give it another --out."
            )
        if sha256 != greeting.sha256:
            database.execute("DELETE FROM model")
            database.execute("INSERT INTO model VALUES (?, ?)", (task, greeting.sha256))
    if sha256 not in ("", greeting.sha256):
        journal.warn(
            "The model has changed. It answers the scans that wait, and new ones. Earlier results "
            "stay as they are, and their scans get no second one."
        )


def _announce(settings: Settings, port: int, unsent: int, journal: Journal) -> None:
    callers = ", ".join(sorted(map("@".join, settings.callers))) or "any program on this machine"
    if is_loopback(settings.address) and not all(is_loopback(c.address) for c in settings.callers):
        journal.warn("Other machines cannot reach this node. Give --host with its address.")
    if unsent and not settings.destination:
        journal.warn(f"{unsent} result files wait for an archive. Give --send-to.")
    results = f"go to {settings.destination}" if settings.destination else "stay"
    journal.say(
        f"Listening as {settings.title} at {settings.address}, port {port}"
        f"{', with TLS' if settings.receiving_tls else ''}, for {callers}. Results {results}"
        f"{' and are' if settings.destination else ''} in {settings.out / 'results'}. Scans are "
        f"deleted {settings.keep_days:g} days after their result."
    )
