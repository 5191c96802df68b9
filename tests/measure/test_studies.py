"""A small study on phantoms, from training to the files that a user gets."""

import csv
import json
import shutil

import highdicom as hd
import numpy as np
import pydicom
import pytest
from dicom_validator import assert_valid
from PIL import Image
from scan_files import region, write_dicom
from standalone import exported

import wardround
from wardround.imaging.fetal_phantom import CLASSES, SCANNERS
from wardround.tasks.measure.metrics import dice
from wardround.tasks.measure.phantom import PIXEL_MM, write_site
from wardround.workflows.runs.run_folder import Run


@pytest.fixture(scope="module")
def study(made_once):
    def write_and_train(folder):
        for seed, name in enumerate(("north", "south", "unseen")):
            write_site(folder / name, SCANNERS[name], 40 if seed < 2 else 12, seed)
        (folder / "study.toml").write_text("""
            task = "measure"
            federation = { rounds = 8, local_steps = 25, validate_every = 8 }
            measure.image_size = 128
            sites.north.data = "north"
            sites.south.data = "south"
            sites.unseen = { data = "unseen", role = "external" }
        """)
        wardround.train(folder / "study.toml", folder / "run")

    return made_once("measure", write_and_train) / "study.toml"


@pytest.fixture(scope="module")
def run(study):
    return Run(study.parent / "run")


@pytest.fixture(scope="module")
def head(study):
    """An unseen image that shows both structures, and its mask."""
    paths = sorted(study.parent.glob("unseen/masks/*"))
    mask = next(path for path in paths if Image.open(path).getbbox())
    return [np.asarray(Image.open(p)) for p in (mask.parent.parent / "images" / mask.name, mask)]


def table(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def test_it_learns_an_unseen_scanner_and_reports_agreement(run):
    unseen = run.metrics["sites"]["unseen"]
    assert unseen["dice"] > 0.7 and unseen["hd95_mm"] < 3
    assert unseen["length_error_mm"] >= abs(unseen["length_bias_mm"]) and unseen["coverage"] > 0.5
    page = run.report.read_text()
    assert "cerebellum: length in mm" in page and "upper limit" in page
    assert "in px" not in page and "phantom-0" not in page
    assert "90% intervals" in (run.model / "README.md").read_text()


def test_predict_measures_its_own_masks_and_never_guesses_a_scale(run, head, tmp_path):
    (scans := tmp_path / "scans").mkdir()
    for name in ("known.png", "unknown.png"):
        Image.fromarray(head[0]).save(scans / name)
    Image.new("L", (90, 60)).save(scans / "blank.jpg")
    (scans / "cases.csv").write_text(f"image,pixel_mm\nknown.png,{PIXEL_MM}\n")
    done = wardround.predict(run.model, scans, out := tmp_path / "out")
    assert done.without_result == ["blank.jpg"]
    assert not np.asarray(Image.open(out / "masks/blank.jpg.png")).any()
    mask = np.asarray(Image.open(out / "masks/known.png.png"))
    rows = {(row["image"], row["label"]): row for row in table(out / "measurements.csv")}
    assert len(rows) == 4 and dice(mask == 2, head[1] == 2) > 0.8
    for number, label in enumerate(CLASSES, 1):
        known, unknown = rows["known.png", label], rows["unknown.png", label]
        area, length = float(known["area_mm2"]), float(known["length_mm"])
        assert area == pytest.approx((mask == number).sum() * PIXEL_MM**2, abs=0.01)
        assert float(known["length_mm_low"]) < length < float(known["length_mm_high"])
        assert unknown["length_mm"] == known["length_px"] == ""
        assert float(unknown["length_px"]) * PIXEL_MM == pytest.approx(length, abs=0.02)


def test_a_cine_with_a_region_and_tall_pixels_is_measured_in_its_best_plane(run, head, tmp_path):
    height, width = head[0].shape
    squeezed = np.asarray(Image.fromarray(head[0]).resize((width, height * 2 // 3)))
    frames = np.zeros((3, height, width + 40), np.uint8)
    frames[0, 20 : 20 + len(squeezed), 30:-10] = squeezed[:, ::-1].clip(max=30)
    frames[1, 20 : 20 + len(squeezed), 30:-10] = squeezed
    centimetres = PIXEL_MM / 10, PIXEL_MM * 1.5 / 10
    area = region(30, 20, 29 + width, 19 + len(squeezed), centimetres)
    cine = write_dicom(tmp_path / "cine.dcm", frames, SequenceOfUltrasoundRegions=[area])
    done = wardround.predict(run.model, cine, out := tmp_path / "out")
    assert done.best_planes == {"cine.dcm": 1} and {row["frame"] for row in done.results} == {1}
    (row,) = (row for row in done.results if row["label"] == "cerebellum")
    assert row["area_mm2"] == pytest.approx((head[1] == 2).sum() * PIXEL_MM**2, rel=0.25)
    mask = np.asarray(Image.open(out / "masks/cine.dcm.png"))
    centre = np.argwhere(head[1] == 2).mean(0) * (2 / 3, 1) + (20, 30)
    assert np.argwhere(mask == 2).mean(0) == pytest.approx(centre, abs=3)
    stored = pydicom.dcmread(out / "segmentations/cine.dcm.seg.dcm").pixel_array
    assert any(np.array_equal(plane > 0, mask == 2) for plane in stored)
    report = hd.sr.srread(out / "reports/cine.dcm.sr.dcm").content
    groups = report.get_planar_roi_measurement_groups()
    assert row["area_mm2"] in [m.value for group in groups for m in group.get_measurements()]
    assert (out / "overlays/cine.dcm.frame-1.overlay.png").exists()
    assert_valid(*out.glob("*/*.dcm"))


def test_the_exported_example_gives_predicts_sizes(run, head, tmp_path, monkeypatch):
    (tmp_path / "onnx").mkdir()
    monkeypatch.syspath_prepend(tmp_path / "onnx")
    example = exported(run, tmp_path / "onnx")
    assert not any(b"wardround" in file.read_bytes() for file in tmp_path.glob("onnx/*.py"))
    (image := Image.fromarray(head[0])).save(tmp_path / "scan.png")
    done = wardround.predict(run.model, tmp_path / "scan.png", tmp_path / "out", precision="fp32")
    found = example["measure_image"](image)
    assert found["distance"] == pytest.approx(done.distances["scan.png"], rel=1e-3)
    for ours, theirs in zip(done.results, found["structures"], strict=True):
        assert theirs["thickness_px"] == pytest.approx(ours["thickness_px"], abs=0.1)


def test_a_private_and_masked_study_without_a_scale_gives_pixels_only(
    study, tmp_path, quick_reports
):
    text = 'task = "measure"\nmeasure.image_size = 64\nprivacy.epsilon = 8\n'
    text += "federation = { rounds = 1, local_steps = 1 }\nprivacy.patients_per_step = 2\n"
    for name in ("north", "south", "unseen"):
        shutil.copytree(study.parent / name, tmp_path / name)
        cases = tmp_path / name / "cases.csv"
        cases.write_text(cases.read_text().replace(f",{PIXEL_MM}", ","))
        text += f'sites.{name}.data = "{name}"\n'
    (tmp_path / "study.toml").write_text(text)
    run = wardround.train(tmp_path / "study.toml", tmp_path / "run")
    assert (
        run.metrics["mean"]["hd95_mm"] is None
        and "has no intervals" in (run.model / "README.md").read_text()
    )
    (line,) = map(json.loads, (run.folder / "rounds.jsonl").read_text().splitlines())
    assert 0 < line["sites"]["north"]["epsilon"] <= 8
