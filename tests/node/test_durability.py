"""Each acknowledged scan gets one result, whatever fails."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from dicom_network import (
    CT,
    STAND_IN,
    US,
    Node,
    associate,
    image,
    node_at,
    send,
    wait_for,
)
from full_disk import no_file_above

import wardround
from wardround.node import answering, folder, limits, outbox, sender
from wardround.node.running import run_node
from wardround.node.settings import Settings


@pytest.fixture(autouse=True)
def quick_retries(monkeypatch):
    monkeypatch.setattr(sender, "_RETRY_SECONDS", 0.1)
    monkeypatch.setattr(answering, "_DISK_RETRY_SECONDS", 0.1)
    monkeypatch.setattr(outbox, "_LONGEST_WAIT_SECONDS", 0.1)


def test_a_scan_and_its_folders_are_synced_before_it_is_acknowledged(tmp_path, monkeypatch):
    synced, fsync = set(), os.fsync
    with node_at(tmp_path) as node:
        monkeypatch.setattr(os, "fsync", lambda fd: (fsync(fd), synced.add(os.fstat(fd).st_ino)))
        assert send(node.port, [image(1, ImageComments="HANG")]) == [0]
        (scan,) = tmp_path.glob("received/*/*.dcm")
        assert {path.stat().st_ino for path in (scan, *scan.parents[:2])} <= synced


def test_a_repeat_gets_no_second_result_even_once_it_is_deleted(tmp_path, archive):
    with node_at(tmp_path, destination=archive.destination, keep_days=0) as node:
        assert send(node.port, [image(1), image(1)]) == [0, 0]
        node.wait_until_idle()
        wait_for(lambda: not list(tmp_path.glob("re*/*")))
    with node_at(tmp_path, sha256="b", destination=archive.destination) as node:
        node.wait_for("The model has changed")
        # An anonymiser may give two patients' scans one UID.
        assert send(node.port, [image(1), image(2), image(2, PatientID="other")]) == [0] * 3
        node.wait_until_idle()
    assert archive.numbers() == [1, 2, 2] and len(archive.received) == 3


def test_nothing_is_deleted_before_its_time_or_its_result(tmp_path, archive):
    archive.stop()
    with node_at(tmp_path / "down", destination=archive.destination, keep_days=0) as node:
        send(node.port, [image(1), image(2, ImageComments="HANG")])
        wait_for(lambda: node.rows("SELECT kept FROM jobs") == [(0,), (1,)])
        (waiting,) = node.out.glob("received/*/*")
        assert b"HANG" in waiting.read_bytes() and len(list(node.out.glob("results/*/*"))) == 1
    with node_at(tmp_path / "usual") as node:
        send(node.port, [image(1), image(2)])
        node.wait_until_idle()
        assert len(list(node.out.glob("re*/*/*"))) == 4


def test_results_wait_for_the_archive_and_keep_their_uids(tmp_path, archive):
    archive.stop()
    with node_at(tmp_path, destination=archive.destination) as node:
        send(node.port, [image(1), image(2)])
        node.wait_for("cannot be sent.*refused")
        archive.start(kinds=[CT])
        node.wait_for("class is not accepted")
        archive.stop()
        archive.status_for = lambda result: 0xA700 * result.SOPInstanceUID.endswith(".1")
        archive.start(kinds=[US])
        node.wait_for("status A700")
        node.wait_for("is sent")  # the second, past the refused first
    archive.status_for = lambda result: 0xB000
    with node_at(tmp_path, destination=archive.destination) as node:
        node.wait_until_idle()
    assert archive.numbers() == [1, 2] and len(archive.received) > 2


def test_a_full_disk_refuses_new_scans_and_loses_none(tmp_path, archive, monkeypatch):
    (full := tmp_path / "disk is full").touch()
    with node_at(tmp_path / "node", destination=archive.destination) as node:
        assert send(node.port, [image(1, ImageComments="LARGE"), image(2)]) == [0, 0]
        wait_for(lambda: archive.numbers() == [2])
        node.wait_for("Results cannot be stored")
        with no_file_above(2**20):
            assert send(node.port, [image(3, side=1100)]) == [0xA700]
        with monkeypatch.context() as patch:
            usage = shutil.disk_usage(tmp_path)
            patch.setattr(folder.shutil, "disk_usage", lambda path: usage._replace(free=1000))
            assert send(node.port, [image(3)]) == [0xA700]
        full.unlink()
        assert send(node.port, [image(3)]) == [0]
        node.wait_until_idle()
    assert archive.numbers() == [1, 2, 3]


def test_a_scan_that_kills_or_stalls_the_model_stops_no_other(tmp_path, archive, monkeypatch):
    with node_at(tmp_path, destination=archive.destination) as node:
        bad = [image(1, ImageComments="CRASH"), image(2, ImageComments="DAMAGED")]
        send(node.port, [*bad, image(3)])
        node.wait_until_idle()
        assert sum("will be tried again" in line for line in node.lines) == limits.CRASHES - 1
        send(node.port, [image(2)])  # a sound copy gets its result after all
        node.wait_until_idle()
        monkeypatch.setattr(limits, "ANSWER_SECONDS", 0.3)
        send(node.port, [image(4, ImageComments="HANG")])
        node.wait_for("has no result: it took longer")
    assert archive.numbers() == [2, 3]


def test_a_folder_serves_one_node_and_one_task(tmp_path):
    def start(out, task="detect", port=0):
        run_node(Settings(out, port), [*STAND_IN, task, "a"], Node(out), threading.Event())

    with node_at(tmp_path / "node") as node:
        with pytest.raises(wardround.InputError, match="Another process"):
            start(tmp_path / "node")
        with pytest.raises(wardround.InputError, match="free --port"):
            start(tmp_path / "second", port=node.port)
    with pytest.raises(wardround.InputError, match="node for `detect`"):
        start(tmp_path / "node", "classify")
    (tmp_path / "results").mkdir()
    (tmp_path / "results/mine.txt").touch()
    with pytest.raises(wardround.InputError, match="holds files"):
        start(tmp_path)


_KILLED_NODE = """
import sys, threading
from pathlib import Path
from dicom_network import *
Node.say = lambda node, text: print(text, flush=True)
out, archive = Path(sys.argv[1]), Destination("PACS", HERE, int(sys.argv[2]))
settings = Settings(out, 0, destination=archive)
run_node(settings, [*STAND_IN, "detect", "a"], Node(out), threading.Event())
"""


def test_after_kill_9_each_acknowledged_scan_has_one_result(tmp_path, archive):
    acknowledged, sent = [], 0
    command = [sys.executable, "-c", _KILLED_NODE, tmp_path, str(archive.port)]
    path = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
    for delay in (0, 0.013, 0.031):
        environment = os.environ | {"PYTHONPATH": path}
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as child:

            def kill(result, child=child, delay=delay):
                """The first time, the archive has the result and the node never learns of it."""
                time.sleep(delay)
                child.send_signal(signal.SIGKILL)
                return 0

            known = len(acknowledged)
            archive.status_for = lambda result, known=known: (
                kill(result) if len(acknowledged) > known + 3 else 0
            )
            port = int(child.stdout.readline().split("port ")[1].split(",")[0])
            association = associate(port)
            association.dimse_timeout = 2
            while association.is_established and child.poll() is None:
                sent += 1
                if association.send_c_store(image(sent)).get("Status") == 0:
                    acknowledged.append(sent)
            child.kill()
    archive.status_for = lambda result: 0
    with node_at(tmp_path, destination=archive.destination) as node:
        node.wait_until_idle()
        assert set(acknowledged) <= set(archive.numbers())
        send(node.port, [image(number) for number in range(1, sent + 1)])
        node.wait_until_idle()
    assert archive.numbers() == list(range(1, sent + 1))
    assert len(archive.received) > sent  # one was sent again, under its first UID
