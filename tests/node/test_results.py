"""The files that go back for each task, checked by a validator that shares no code with us."""

import numpy as np
import pydicom
import pytest
from ct_files import head, save_series
from dicom_validator import assert_valid
from full_disk import no_file_above
from PIL import Image
from pydicom import uid
from scan_files import noise, write_dicom

import wardround
from wardround.core import familiarity
from wardround.node.model_process import Request
from wardround.node.scans import Wanted, read_scan
from wardround.workflows.models.node_results import answer

PICTURE, REPORT = uid.SecondaryCaptureImageStorage, uid.ComprehensiveSRStorage


@pytest.fixture
def request_for(tmp_path):
    """Writes an ultrasound image as the node stores one."""
    tags = {"PatientName": "Müller^Jörg", "PatientID": "4711", "SpecificCharacterSet": "ISO_IR 100"}
    write_dicom(tmp_path / "received/job/scan.dcm", noise(0), **tags)
    return lambda out, **more: Request(source=tmp_path / "received/job", out=tmp_path / out, **more)


@pytest.mark.parametrize(
    ("task", "kinds"),
    [
        ("detect", {PICTURE, REPORT}),
        ("classify", {PICTURE, REPORT}),
        ("measure", {PICTURE, REPORT, uid.SegmentationStorage}),
    ],
)
def test_an_images_results_are_valid_and_in_its_study(model_of, request_for, task, kinds):
    given = answer(wardround.load(model_of(task)), request := request_for("out"))
    assert given.outcome == "done" and set(given.files.values()) == kinds
    source = pydicom.dcmread(request.source / "scan.dcm")
    for name in given.files:
        result = pydicom.dcmread(request.out / name)
        assert result.StudyInstanceUID == source.StudyInstanceUID
        assert (result.PatientName, result.PatientID) == ("Müller^Jörg", "4711")
        assert "wardround" in read_scan(request.out / name, Wanted(False, [])).unwanted
    (overlay,) = request.out.glob("overlays/*")
    capture = pydicom.dcmread(request.out / "captures/picture-1.dcm")
    assert np.array_equal(capture.pixel_array, Image.open(overlay))
    assert_valid(*(request.out / name for name in given.files))


@pytest.mark.parametrize("unfamiliar", [False, True])
def test_an_unfamiliar_image_is_marked_or_of_another_modality_passed_over(
    model_of, request_for, monkeypatch, unfamiliar
):
    monkeypatch.setattr(familiarity, "LIMIT", -1 if unfamiliar else np.inf)
    model = wardround.load(model_of("detect"))
    given = answer(model, request := request_for("usual"))
    for name in given.files:
        assert ("unlike" in pydicom.dcmread(request.out / name).SeriesDescription) == unfamiliar
    foreign = answer(model, request_for("foreign", only_if_familiar=True))
    assert foreign.outcome == ("passed over" if unfamiliar else "done")


def test_a_series_gives_a_valid_series_that_says_what_it_is(model_of, tmp_path, monkeypatch):
    monkeypatch.setattr(familiarity, "LIMIT", -1)
    save_series(source := tmp_path / "received/job", head(shape=(8, 32, 32))[0])
    request = Request(source=source, out=tmp_path / "out", version=2)
    given = answer(wardround.load(model_of("synthesize")), request)
    assert list(given.files.values()) == [uid.CTImageStorage] * 8
    first = request.out / min(given.files)
    description = "Synthetic CT, unlike the training data, research only, version 2"
    assert pydicom.dcmread(first).SeriesDescription == description
    assert read_scan(first, Wanted(True, ["CT"])).unwanted
    assert_valid(first)


def test_failures_are_told_apart_and_name_no_patient(model_of, request_for, monkeypatch):
    model = wardround.load(model_of("detect"))
    with no_file_above(1000):
        assert answer(model, request_for("full")).outcome == "disk full"
    scan = request_for("").source / "scan.dcm"
    scan.write_bytes(scan.read_bytes()[:-500])
    assert answer(model, request_for("cut")).outcome == "failed"
    for kind, outcome in ((wardround.InputError, "failed"), (KeyError, "crashed")):

        def fail(*arguments, kind=kind, **options):
            raise kind("a library quotes Müller^Jörg, 4711")

        monkeypatch.setattr(model, "predict", fail)
        given = answer(model, request_for("quoted"))
        assert given.outcome == outcome
        assert not any(word in given.reason for word in ("Müller", "Jörg", "4711"))
