"""Who may call, what is accepted, and what is passed over."""

import datetime
import ipaddress
import socket
import struct
import subprocess
import sys

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from dicom_network import CT, HERE, Archive, associate, ct_slices, image, node_at, send, wait_for
from pydicom import uid

import wardround
from wardround.node import limits
from wardround.node.scans import RefusalError, Wanted, read_scan
from wardround.node.settings import Caller, Settings, callers_in, destination_in, tls_context

ECHO = "1.2.840.10008.1.1"


def test_a_caller_needs_its_title_at_its_own_address(tmp_path):
    callers = callers_in(["SCANNER@localhost", "OTHER@127.0.0.2"])
    with node_at(tmp_path, callers=callers) as node:
        association = associate(node.port, [ECHO])
        assert association.send_c_echo().Status == 0
        association.release()
        assert associate(node.port, calling="OTHER").is_rejected
        assert associate(node.port, called="ANY-SCP").is_rejected
        node.wait_for("Refused OTHER@127.0.0.1: it is not in --allow")
        node.wait_for("it called ANY-SCP, and this node is WARDROUND")
    with node_at(tmp_path, callers=frozenset([Caller("SCANNER", "127.0.0.2")])) as node:
        assert not associate(node.port).is_established
        node.wait_for("Refused 127.0.0.1")


def test_without_allow_only_this_machine_may_call(tmp_path):
    settings = Settings(tmp_path, 0)
    assert settings.address == HERE and settings.allows("::1", "ANY")
    assert not settings.allows("192.0.2.7")
    with pytest.raises(wardround.InputError, match="--allow"):
        Settings(tmp_path, 0, address="192.0.2.7")


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"allow": ["PACS"]}, "TITLE@HOST"),
        ({"allow": "@127.0.0.1"}, "no AE title"),
        ({"send_to": "PACS@127.0.0.1"}, "TITLE@HOST:PORT"),
        ({"send_to": "PACS@127.0..1:104"}, "TITLE@HOST:PORT"),
        ({"send_to": "127.0.0.1:104"}, "TITLE@HOST:PORT"),
        ({"title": "A-TITLE-THAT-IS-TOO-LONG"}, "16"),
        ({"keep_days": -1}, "negative"),
        ({"tls_cert": "a.pem"}, "--tls-key"),
        ({"tls_cert": "a.pem", "tls_key": "a.key", "tls_ca": "none.pem"}, r"none\.pem"),
    ],
)
def test_a_mistake_is_named_before_anything_starts(tmp_path, mistake, message):
    with pytest.raises(wardround.InputError, match=message):
        wardround.listen("model", 0, tmp_path / "node", **mistake)
    assert not (tmp_path / "node").exists()


def test_an_archive_may_have_an_ipv6_address():
    assert destination_in(" MY PACS@[::1]:104") == ("MY PACS", "::1", 104)


@pytest.mark.filterwarnings("ignore:Invalid value")
def test_no_header_value_reaches_a_path_or_the_log(tmp_path):
    with node_at(tmp_path / "node") as node:
        odd = image(1, SOPInstanceUID="../../outside", SeriesInstanceUID="/outside")
        assert send(node.port, [odd, image(2, ImageComments="DAMAGED"), *ct_slices(1)]) == [0] * 3
        node.wait_until_idle()
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert sum(path.parts[-3] == "received" for path in files) == 2
    assert (tmp_path / "node").stat().st_mode & 0o77 == 0
    told = " ".join([*node.lines, *map(str, files)]).replace(str(tmp_path), "")
    assert not any(value in told for value in ("outside", "ID-4711", "Phantom"))
    reasons = node.rows("SELECT state, reason FROM jobs WHERE reason != ''")
    assert reasons == [
        ("failed", "it is damaged"),
        ("passed over", "it is a CT slice, and --modality CT was not given"),
    ]


def test_what_is_past_a_limit_is_refused_and_the_rest_goes_on(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "OBJECT_BYTES", 10_000)
    monkeypatch.setattr(limits, "QUEUE", 2)
    with node_at(tmp_path) as node:
        wrong = [image(1, side=200), image(2, NumberOfFrames=10**6), image(3, StudyInstanceUID="")]
        assert send(node.port, wrong) == [0xC000, 0xC000, 0xA900]
        waiting = [image(n, ImageComments="HANG") for n in (4, 5, 6)]
        assert send(node.port, waiting) == [0, 0, 0xA700]
        assert len(list(tmp_path.glob("received/*/*"))) == 2
        assert not any(path.is_file() for path in tmp_path.glob(".unfinished/*"))


def test_connections_are_limited_and_freed(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "ASSOCIATIONS", 1)
    with node_at(tmp_path) as node:
        for _ in range(3):  # as a monitor tries the port
            socket.create_connection((HERE, node.port)).close()
        first, second = associate(node.port), associate(node.port)
        assert second.is_rejected and second.acceptor.primitive.result == 2  # "transient"
        # The start of a packet that claims to be 4 GB long.
        first.dul.socket.send(struct.pack(">BBL", 4, 0, 2**32 - 1))
        wait_for(lambda: not first.is_established)
        wait_for(lambda: associate(node.port).is_established)


@pytest.mark.parametrize(
    ("wanted", "tags", "reason"),
    [
        (Wanted(False, ["US"]), {}, ""),
        (Wanted(False, ["US"]), {"Manufacturer": "wardround"}, "result of wardround"),
        (Wanted(False, ["US"]), {"kind": uid.RTPlanStorage}, "RT Plan"),
        (Wanted(False, ["US"]), {"kind": uid.SegmentationStorage}, "Segmentation"),
        (Wanted(False, ["US"], ["MR"]), {}, "US, is not in --modality"),
        (Wanted(False, ["US"], ["CT"]), {"kind": CT, "Modality": "CT"}, ""),
        (Wanted(True, ["CT"]), {}, "Ultrasound"),
        (Wanted(True, ["CT"]), {"kind": CT, "ImageType": ["A", "B", "LOCALIZER"]}, "localiser"),
        (Wanted(True, ["CT"]), {"kind": CT, "SyntheticData": "YES"}, "synthetic"),
        (Wanted(True, ["CT"]), {"kind": CT, "ScanOptions": "HELIX"}, "helical"),
        (Wanted(True, ["CT"]), {"kind": CT, "SpiralPitchFactor": 0.8}, "helical"),
        (Wanted(True, ["CT"]), {"kind": CT, "SeriesDescription": "Planning CT"}, "planning"),
        (Wanted(True, ["CT"]), {"kind": CT, "SeriesDescription": "CBCT for planning"}, ""),
    ],
)
def test_what_the_model_is_not_for_has_a_reason(tmp_path, wanted, tags, reason):
    place = {"ImagePositionPatient": [0, 0, 0], "ImageOrientationPatient": [1, 0, 0, 0, 1, 0]}
    image(1, **tags, **place).save_as(tmp_path / "scan", enforce_file_format=True)
    unwanted = read_scan(tmp_path / "scan", wanted).unwanted
    assert reason in unwanted and bool(reason) == bool(unwanted)


def test_a_slice_without_a_place_is_refused(tmp_path):
    image(1, CT).save_as(tmp_path / "scan", enforce_file_format=True)
    with pytest.raises(RefusalError, match="position"):
        read_scan(tmp_path / "scan", Wanted(True, ["CT"]))


def identity(folder, name):
    """A self-signed certificate for loopback, and its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject, day = x509.Name.from_rfc4514_string(f"CN={name}"), datetime.timedelta(1)
    address = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address(HERE))])
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
    certificate = builder.add_extension(address, False).sign(key, hashes.SHA256())
    pem, files = serialization.Encoding.PEM, (folder / f"{name}.pem", folder / f"{name}.key")
    files[0].write_bytes(certificate.public_bytes(pem))
    files[1].write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return files


def test_tls_checks_both_ends_in_both_directions(tmp_path):
    ours, pacs, stranger = (identity(tmp_path, name) for name in ("node", "pacs", "stranger"))
    impostor = Archive(tls_context(*stranger, ours[0], receives=True))
    settings = {
        "receiving_tls": tls_context(*ours, pacs[0], receives=True),
        "sending_tls": tls_context(*ours, pacs[0], receives=False),
    }
    trusted, untrusted = (tls_context(*one, ours[0], receives=False) for one in (pacs, stranger))
    with (
        node_at(tmp_path / "node", destination=impostor.destination, **settings) as node,
        socket.create_connection((HERE, node.port)),  # a silent caller holds up nobody
    ):
        assert not associate(node.port).is_established
        assert not associate(node.port, tls_args=(untrusted, HERE)).is_established
        assert send(node.port, [image(1)], tls_args=(trusted, HERE)) == [0]
        node.wait_for("cannot be sent.*certificate verify failed")
    impostor.stop()
    archive = Archive(tls_context(*pacs, ours[0], receives=True))
    with node_at(tmp_path / "node", destination=archive.destination, **settings) as node:
        node.wait_until_idle()
    archive.stop()
    assert archive.numbers() == [1] and not impostor.received


def test_the_receiving_process_needs_no_pytorch():
    code = (
        "import sys, wardround.node.running, wardround.cli.commands; print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
