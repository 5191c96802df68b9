"""`predict` and `evaluate` lose no earlier result, and show theirs to nobody else."""

import json
import os
import time

import highdicom as hd
import pytest
from full_disk import no_file_above
from scan_files import noise, write_dicom

import wardround


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.fixture
def predict(detect_run, tmp_path):
    write_dicom(tmp_path / "in/IM0001", noise(0, (200, 200)), PatientID="A")
    return lambda **keys: wardround.predict(
        detect_run.model, tmp_path / "in", tmp_path / "out", **keys
    )


@pytest.mark.parametrize("readable", [True, False])
def test_another_patients_file_of_the_same_name_is_refused(predict, tmp_path, readable):
    predict()
    before = contents(tmp_path / "out")
    other = write_dicom(tmp_path / "in/IM0001", noise(1), PatientID="B")
    other.write_bytes(other.read_bytes()[: None if readable else 300])
    with pytest.raises(wardround.InputError, match="missing or different: IM0001"):
        predict()
    assert contents(tmp_path / "out") == before


def test_the_same_input_runs_again_with_more_or_mended_files(predict, tmp_path):
    (tmp_path / "in/IM0002.dcm").write_bytes(b"cut")
    assert len(predict().problems) == 1
    (tmp_path / "out/notes.txt").write_text("mine")
    assert predict(min_score=0.9).inputs == 1
    for seed in (2, 3):
        write_dicom(tmp_path / f"in/IM000{seed}.dcm", noise(seed))
    assert predict().inputs == 3
    assert (tmp_path / "out/notes.txt").read_text() == "mine"


def test_no_picture_of_an_earlier_threshold_stays(predict, tmp_path):
    write_dicom(tmp_path / "in/clip.dcm", noise(5, (6, 64, 64)))
    predict(min_score=0)
    predict(min_score=1)
    assert [p.name for p in tmp_path.glob("out/overlays/clip*")] == ["clip.dcm.frame-0.overlay.png"]


def test_a_users_own_or_edited_file_is_refused(predict, tmp_path):
    (tmp_path / "out").mkdir()
    (own := tmp_path / "out/detections.json").write_text("mine")
    with pytest.raises(wardround.InputError, match=r"already holds detections\.json"):
        predict()
    assert contents(tmp_path / "out") == {"detections.json": b"mine"}
    own.unlink()
    predict()
    own.write_text("corrected")
    with pytest.raises(wardround.InputError, match=r"changed or added since: detections\.json"):
        predict()


def test_another_models_results_are_refused(predict, small_phantom_study, tmp_path):
    predict()
    other = wardround.train(small_phantom_study, tmp_path / "run")
    with pytest.raises(wardround.InputError, match="another model"):
        wardround.predict(other.model, tmp_path / "in", tmp_path / "out")


@pytest.mark.parametrize("room", [100, 1000, 10_000])
def test_a_full_disk_is_named_and_cuts_nothing_short(predict, tmp_path, room):
    predict()
    picture = (tmp_path / "out/overlays/IM0001.overlay.png").read_bytes()
    with no_file_above(room), pytest.raises(wardround.WardroundError, match="the disk is full"):
        predict()
    assert (tmp_path / "out/overlays/IM0001.overlay.png").read_bytes() == picture
    assert hd.sr.srread(tmp_path / "out/reports/IM0001.sr.dcm").PatientID == "A"
    assert not list(tmp_path.glob("out/**/*.partial"))
    assert predict().inputs == 1


def test_a_file_saved_after_an_interruption_is_the_users_own(predict, tmp_path):
    with no_file_above(1000), pytest.raises(wardround.WardroundError):
        predict()
    time.sleep(0.05)  # file times advance in steps of some milliseconds
    (tmp_path / "out/detections.json").write_text("mine")
    with pytest.raises(wardround.InputError, match=r"changed or added since: detections\.json"):
        predict()


def test_the_longest_names_get_their_results(predict, tmp_path):
    for seed, name in enumerate(["é" * 125 + "1.dcm", "é" * 125 + "2.dcm"]):
        write_dicom(tmp_path / "in" / name, noise(seed))
    assert not predict().problems
    assert [len(list(tmp_path.glob(f"out/{kind}/*"))) for kind in ("overlays", "reports")] == [3, 3]


@pytest.mark.parametrize("shared", [False, True])
def test_results_are_their_owners(predict, detect_run, phantom_study, tmp_path, shared):
    (out := tmp_path / "out").mkdir(mode=0o755)
    if shared:
        (out / "notes.txt").touch()
    mode, umask = out.stat().st_mode, os.umask(0)
    try:
        predict()
        wardround.evaluate(detect_run.model, phantom_study.parent / "unseen", out)
    finally:
        os.umask(umask)
    written = [path for path in out.rglob("*") if path.suffix not in (".txt", ".lock")]
    assert len(written) > 8 and not any(path.stat().st_mode & 0o077 for path in written)
    assert out.stat().st_mode == (mode if shared else 0o40700)


def test_a_report_names_its_model(predict, detect_run, tmp_path):
    predict()
    sha256 = json.loads((detect_run.model / "model.json").read_text())["sha256"]
    assert sha256 in hd.sr.srread(tmp_path / "out/reports/IM0001.sr.dcm").SoftwareVersions


def test_evaluate_moves_the_scores_of_other_data_aside(detect_run, phantom_study, tmp_path):
    out = tmp_path / "out"
    for site in ("unseen", "unseen", "north"):
        wardround.evaluate(detect_run.model, phantom_study.parent / site, out)
    moved = sorted(path.name for path in out.glob("earlier-*/**/*.*"))
    assert moved == ["classes.csv", "details.json", "metrics.json", "review.html", "scores.csv"]
    assert "unseen" in json.loads((out / "earlier-1/metrics.json").read_text())["sites"]
    assert "north" in json.loads((out / "metrics.json").read_text())["sites"]
