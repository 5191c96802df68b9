"""A node, an archive and a scanner for tests. All listen and call on loopback only."""

import re
import sqlite3
import sys
import threading
import time
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid
from pynetdicom import AE, AllStoragePresentationContexts, evt

from wardround.core.progress import Progress
from wardround.node.running import run_node
from wardround.node.settings import Destination, Settings

HERE = "127.0.0.1"
STAND_IN = [sys.executable, "-S", str(Path(__file__).with_name("stand_in_model.py"))]
US, CT = uid.UltrasoundImageStorage, uid.CTImageStorage


def wait_for(condition, seconds=120):
    end = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < end, "it did not happen"
        time.sleep(0.02)
    return found


def image(number, kind=US, side=8, **tags):
    """The stand-in model makes a new UID by replacing the sevens."""
    made = Dataset()
    made.file_meta = FileMetaDataset()
    made.set_pixel_data(np.zeros((side, side), np.uint8), "MONOCHROME2", 8)
    made.SOPClassUID, made.SOPInstanceUID = kind, f"2.25.7777777.{number}"
    made.StudyInstanceUID, made.SeriesInstanceUID = "2.25.1", "2.25.2"
    made.PatientName, made.PatientID, made.Modality = "Phantom^Head", "ID-4711", "US"
    made.update(tags)
    return made


def ct_slices(count, **tags):
    tags |= {"Modality": "CT", "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
    return [
        image(n, CT, InstanceNumber=n, ImagePositionPatient=[0, 0, 3 * n], **tags)
        for n in range(1, count + 1)
    ]


def associate(port, kinds=(US, CT), calling="SCANNER", called="WARDROUND", **options):
    scanner = AE(calling)
    for kind in kinds:
        scanner.add_requested_context(kind, uid.ExplicitVRLittleEndian)
    return scanner.associate(HERE, port, ae_title=called, bind_address=(HERE, 0), **options)


def send(port, images, abort=False, **options):
    """Send over one association, and return the statuses."""
    association = associate(port, {one.SOPClassUID for one in images}, **options)
    statuses = [association.send_c_store(one).get("Status") for one in images]
    association.abort() if abort else association.release()
    return statuses


class Archive:
    """Keeps all that it is sent, repeats too."""

    def __init__(self, tls=None):
        self.received, self.port, self._tls = [], 0, tls
        self.status_for = lambda dataset: 0
        self.start()
        self.destination = Destination("PACS", HERE, self.port)

    def start(self, kinds=(US, CT)):
        self._entity = AE("PACS")
        for kind in kinds or (one.abstract_syntax for one in AllStoragePresentationContexts):
            self._entity.add_supported_context(kind)
        server = self._entity.start_server(
            (HERE, self.port), False, self._tls, [(evt.EVT_C_STORE, self._store)]
        )
        self.port = server.server_address[1]

    def stop(self):
        self._entity.shutdown()

    def _store(self, event):
        self.received.append(event.dataset)
        return self.status_for(event.dataset)

    def numbers(self):
        """For each distinct result, the number of the image that it is for."""
        uids = {one.SOPInstanceUID for one in list(self.received)}
        return sorted(int(one.rpartition(".")[2]) for one in uids)


class Node(Progress):
    def __init__(self, out):
        self.out, self.lines = out, []

    def say(self, text):
        self.lines.append(text)

    warn = say

    def wait_for(self, pattern):
        return wait_for(lambda: re.search(pattern, "\n".join(self.lines)), 60)

    def rows(self, query):
        with closing(sqlite3.connect(self.out / "ledger.sqlite")) as ledger:
            return ledger.execute(query).fetchall()

    def wait_until_idle(self):
        busy = "SELECT 1 FROM jobs WHERE state = 'waiting' UNION SELECT 1 FROM outbox"
        wait_for(lambda: not self.rows(busy), 60)


@contextmanager
def node_at(out, task="detect", sha256="a", port=0, **settings):
    node, stop = Node(out), threading.Event()
    arguments = Settings(out, port, **settings), [*STAND_IN, task, sha256], node, stop
    thread = threading.Thread(target=run_node, args=arguments)
    thread.start()
    try:
        node.port = int(node.wait_for(r"port (\d+)")[1])
        yield node
        assert thread.is_alive()
    finally:
        stop.set()
        thread.join()
