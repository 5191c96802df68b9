"""Time and memory of `wardround listen`, between a scanner and an archive on loopback.

python -m benchmarks.costs.listen_cost MODEL [--scans 30] [--size 800 600]
python -m benchmarks.costs.listen_cost MODEL --slices 90 --scans 2 --size 512 512
python -m benchmarks.costs.listen_cost MODEL --scans 5000 --at-once 100 --size 80 60

The scans are simulated: fetal heads, or with --slices a head's cone-beam CT. Each batch is sent
once the results of the one before have come. The delay runs from its last acknowledgement to its
last result file.
Memory and CPU time are those of the node's two processes together, on Linux.
"""

import argparse
import os
import queue
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid
from pynetdicom import AE, AllStoragePresentationContexts, evt

from wardround.imaging.fetal_phantom import SCANNERS, draw_head
from wardround.tasks.synthesize import phantom

HERE = "127.0.0.1"


def dicom_of(pixels, sop_class, **tags):
    image = Dataset()
    image.file_meta = FileMetaDataset()
    image.SOPClassUID, image.PatientID, image.PatientName = sop_class, "1", "Phantom"
    image.set_pixel_data(pixels, "MONOCHROME2", 8 * pixels.itemsize)
    image.update(tags)
    return image


def ultrasound(size):
    picture, _ = draw_head(np.random.default_rng(0), SCANNERS["north"])
    return [dicom_of(np.asarray(picture.resize(size)), uid.UltrasoundImageStorage, Modality="US")]


def cone_beam(size, slices):
    rng = np.random.default_rng(0)
    ct = phantom.draw_ct(rng, (slices, size[1] // 4, size[0] // 4))
    hu = phantom.as_cone_beam(ct, phantom.SCANNERS["north"], rng).repeat(4, 1).repeat(4, 2)
    shared = {"Modality": "CT", "FrameOfReferenceUID": uid.generate_uid()}
    shared |= {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0], "PixelSpacing": [0.5, 0.5]}
    return [
        dicom_of(
            plane.astype(np.int16),
            uid.CTImageStorage,
            InstanceNumber=number,
            ImagePositionPatient=[0, 0, 2 * number],
            **shared,
        )
        for number, plane in enumerate(hu, 1)
    ]


def usage_of(pid):
    """Megabytes and CPU seconds of a process and its children."""
    children = " ".join(p.read_text() for p in Path(f"/proc/{pid}/task").glob("*/children"))
    megabytes = seconds = 0
    for one in (pid, *children.split()):
        fields = Path(f"/proc/{one}/stat").read_text().rpartition(")")[2].split()
        seconds += (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
        megabytes += int(fields[21]) * os.sysconf("SC_PAGE_SIZE") / 1e6
    return megabytes, seconds


def send(images, port):
    """Send them as a new study."""
    scanner, study, series = AE("SCANNER"), uid.generate_uid(), uid.generate_uid()
    scanner.add_requested_context(images[0].SOPClassUID, uid.ExplicitVRLittleEndian)
    association = scanner.associate(HERE, port, ae_title="WARDROUND")
    for image in images:
        image.StudyInstanceUID, image.SeriesInstanceUID = study, series
        image.SOPInstanceUID = uid.generate_uid()
        assert association.send_c_store(image).Status == 0
    acknowledged = time.perf_counter()
    association.release()
    return acknowledged


def measure(node, images, scans, at_once, arrivals):
    def line_with(pattern):
        for line in node.stderr:
            if match := re.search(pattern, line):
                return match
            if re.search("Error|no result", line):
                sys.exit(line)
        sys.exit("The node has ended.")

    port, delays = int(line_with(r"port (\d+)")[1]), []
    _, started = usage_of(node.pid)
    for count in range(at_once, scans + 1, at_once):
        acknowledged = send(images * at_once, port)
        for _ in range(at_once):
            line_with("is sent")
        delays.append(max(arrivals.get() for _ in range(arrivals.qsize())) - acknowledged)
        if count % max(1, scans // 10) == 0:
            print(f"{count} scans: {usage_of(node.pid)[0]:.0f} MB", flush=True)
    first, median, longest = delays[0], statistics.median(delays), max(delays)
    print(f"Delay: first {first:.2f} s, median {median:.2f} s, longest {longest:.2f} s")
    print(f"CPU time: {(usage_of(node.pid)[1] - started) / scans:.2f} s a scan")


def main(arguments):
    size, arrivals = tuple(arguments.size), queue.SimpleQueue()
    images = cone_beam(size, arguments.slices) if arguments.slices else ultrasound(size)
    archive = AE("PACS")
    for context in AllStoragePresentationContexts:
        if re.match(
            "CT Image|Secondary|Comprehensive SR|Segmentation", context.abstract_syntax.name
        ):
            archive.add_supported_context(context.abstract_syntax)
    handlers = [(evt.EVT_C_STORE, lambda event: arrivals.put(time.perf_counter()) or 0)]
    server = archive.start_server((HERE, 0), block=False, evt_handlers=handlers)
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "wardround", "listen", arguments.model, "--port", "0"]
        command += ["--out", out, "--send-to", f"PACS@{HERE}:{server.server_address[1]}"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as node:
            try:
                measure(node, images, arguments.scans, arguments.at_once, arrivals)
            finally:
                node.terminate()
    archive.shutdown()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--scans", type=int, default=30)
    parser.add_argument("--size", type=int, nargs=2, default=[800, 600])
    kinds = parser.add_mutually_exclusive_group()
    kinds.add_argument("--at-once", type=int, default=1)
    kinds.add_argument("--slices", type=int)
    main(parser.parse_args())
