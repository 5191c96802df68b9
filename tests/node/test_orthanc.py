"""The real command between DCMTK and Orthanc, which share no code with pynetdicom.

Debian's Orthanc can bind its DICOM port to no single address. So all three run in a network
namespace that has only loopback, where any port is free, and Orthanc's web server is off.
"""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack

import pydicom
import pytest
from dicom_network import wait_for
from dicom_validator import assert_valid
from scan_files import REAL, noise, write_dicom

# Not the user's PATH, where pynetdicom has put a storescu of its own.
SEARCH_PATH = "/usr/bin:/usr/sbin:/usr/local/bin"
PROGRAMS = ("Orthanc", "storescu", "echoscu", "unshare", "nsenter", "ip")
# As a router does, it forwards all that it gets, our own results too.
FORWARD = "function OnStoredInstance(id) SendToModality(id, 'node') end"


@pytest.fixture
def start(tmp_path):
    """Starts a program in the namespace, with its output in a log of its name."""
    missing = [name for name in PROGRAMS if not shutil.which(name, path=SEARCH_PATH)]
    if missing and not os.environ.get("CI"):
        pytest.skip(f"needs {missing}: see install_programs in .ci/run")
    with ExitStack() as stack:

        def run(command, **options):
            environment = os.environ | {"PATH": SEARCH_PATH}
            process = stack.enter_context(subprocess.Popen(command, env=environment, **options))
            stack.callback(process.kill)
            return process

        hold = "ip link set lo up && echo ready && read line"
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holder = run(["unshare", "--map-root-user", "--net", "sh", "-c", hold], **pipes)
        if holder.stdout.readline() != b"ready\n":
            pytest.skip("needs a network namespace, which this system does not allow")
        inside = ["nsenter", f"--target={holder.pid}", "--user", "--net", "--preserve-credentials"]

        def start_inside(name, *command):
            log = stack.enter_context((tmp_path / f"{name}.log").open("a"))
            return run([*inside, *map(str, command)], stdout=log, stderr=log)

        yield start_inside


def test_scans_go_from_storescu_through_orthanc_to_the_node_and_back(start, model_of, tmp_path):
    def log(name):
        return (tmp_path / f"{name}.log").read_text()

    def call(program, *words, caller="PACS", called="WARDROUND"):
        return start("dcmtk", program, "-aet", caller, "-aec", called, "127.0.0.1", *words).wait()

    (tmp_path / "forward.lua").write_text(FORWARD)
    settings = {
        "DicomAet": "PACS",
        "DicomPort": 4242,
        "HttpServerEnabled": False,
        "StorageDirectory": "archive",
        "IndexDirectory": "index",
        "LuaScripts": ["forward.lua"],
        "DicomModalities": {"node": ["WARDROUND", "127.0.0.1", 11112]},
    }
    (tmp_path / "orthanc.json").write_text(json.dumps(settings))
    options = ["--port", 11112, "--out", tmp_path / "node", "--allow", "PACS@127.0.0.1"]
    options += ["--send-to", "PACS@127.0.0.1:4242"]
    node = start("node", sys.executable, "-m", "wardround", "listen", model_of("detect"), *options)
    wait_for(lambda: "Listening" in log("node") or node.poll() is not None, 300)
    assert call("echoscu", 11112) == 0, log("node")
    assert call("echoscu", 11112, caller="STRANGER") != 0

    # Straight to the node, while the archive is down. This scanner's file is big-endian.
    assert call("storescu", 11112, REAL / "ExplVR_BigEnd.dcm") == 0
    wait_for(lambda: "cannot be sent" in log("node"))
    start("orthanc", "Orthanc", tmp_path / "orthanc.json")
    wait_for(lambda: "has started" in log("orthanc"))
    scan = write_dicom(tmp_path / "scan.dcm", noise(0), PatientID="ID-4711")
    assert call("storescu", 4242, scan, caller="SCANNER", called="PACS") == 0
    wait_for(lambda: log("node").count("is sent") == 2 and "result of wardround" in log("node"))
    assert call("storescu", 11112, scan) == 0
    assert "repeated a scan" in log("node")
    node.terminate()
    assert node.wait() == 0 and "ID-4711" not in log("node") and "Traceback" not in log("node")

    stored = {path: pydicom.dcmread(path) for path in tmp_path.glob("archive/*/*/*")}
    assert Counter(one.Modality for one in stored.values()) == {"US": 1, "SR": 2, "OT": 2}
    ours = [p for p, one in stored.items() if one.PatientID == "ID-4711" and one.Modality != "US"]
    assert len(ours) == 2
    assert_valid(*ours)
