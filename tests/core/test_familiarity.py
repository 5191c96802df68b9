import json
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from pydicom import dcmread
from scan_files import write_dicom

import wardround
from wardround.core.familiarity import Familiarity, evidence_of, fit_familiarity
from wardround.core.task import Scores


def test_sites_moments_give_those_of_all_patients():
    rows = np.random.default_rng(0).normal(size=(30, 1)) + np.arange(30)[:, None] // 10
    again = [0] * 50 + list(range(10))  # one patient has many images
    sites = [evidence_of(torch.tensor(rows[own]), own) for own in (again, [*range(10, 30)])]
    ((mean, variance),) = fit_familiarity(sites)["familiar"]["values"]
    assert (mean, variance) == pytest.approx((rows.mean(), rows.var(ddof=1) * 31 / 30), rel=1e-3)


def test_a_new_patient_is_at_about_one():
    torch.manual_seed(0)
    calibration = fit_familiarity([evidence_of(torch.randn(20, 500) * 3 + 7, range(20))])
    distances = Familiarity(calibration).distances(torch.randn(100, 500) * 3 + 7)
    assert distances.mean() == pytest.approx(1, abs=0.1)


def test_withheld_scores_stay_withheld():
    rows, patients = torch.eye(3), ["a", "b", "c"]
    calibration = fit_familiarity([evidence_of(rows, patients)])
    assert Scores({}).with_familiarity(rows, patients, calibration).metrics == {}
    assert fit_familiarity([evidence_of(rows, ["a", "a", "b"])]) == {}


@pytest.fixture
def mixed_scans(phantom_study, tmp_path):
    scan = np.asarray(Image.open(min(phantom_study.parent.glob("north/images/*"))).convert("L"))
    white = np.full_like(scan, 255)
    write_dicom(tmp_path / "in/clip.dcm", np.stack([white, scan, scan]))
    write_dicom(tmp_path / "in/white.dcm", white)
    return tmp_path / "in"


def test_detect_flags_a_file_by_most_of_its_frames(detect_run, mixed_scans, tmp_path, caplog):
    done = wardround.predict(detect_run.model, mixed_scans, tmp_path, min_score=0.0)
    assert done.unfamiliar == ["white.dcm"]
    assert "(1 of 2 inputs): white.dcm" in caplog.text
    assert {*done.results[0]} == {"file", "frame", "label", "score", "box"}
    titles = [dcmread(path).SeriesDescription for path in sorted(tmp_path.glob("reports/*"))]
    assert ["unlike" in title for title in titles] == [False, True]


def test_a_model_that_cannot_tell_says_so(detect_run, mixed_scans, tmp_path, caplog):
    file = shutil.copytree(detect_run.model, tmp_path / "model") / "model.json"
    record = json.loads(file.read_text())
    del record["calibration"]["familiar"]
    file.write_text(json.dumps(record))
    assert wardround.predict(file.parent, mixed_scans, tmp_path).unfamiliar == []
    assert "cannot tell" in caplog.text
    assert json.loads((tmp_path / "familiarity.json").read_text())[1]["unfamiliar"] is None
