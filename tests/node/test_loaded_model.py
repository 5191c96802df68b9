"""`wardround.load`, against `wardround.predict` on files of the same values."""

import shutil

import numpy as np
import pytest
from ct_files import array, head, save
from PIL import Image
from scan_files import noise, write_dicom

import wardround


def numbers(results):
    return [{k: v for k, v in row.items() if k not in ("file", "image")} for row in results]


def test_it_gives_predicts_answers_again_and_again_without_its_folder(model_of, tmp_path):
    model = wardround.load(shutil.copytree(model_of("detect"), tmp_path / "model"))
    shutil.rmtree(tmp_path / "model")
    for seed in range(2):
        Image.fromarray(noise(seed)).save(scan := tmp_path / f"{seed}.png")
        ours = model.predict(scan, tmp_path / f"ours-{seed}", min_score=0)
        once = wardround.predict(model_of("detect"), scan, tmp_path / f"once-{seed}", min_score=0)
        assert ours.results and ours.results == once.results
        assert ours.distances == once.distances


def test_an_array_of_any_usual_type_equals_its_file(model_of, tmp_path):
    model, grey = wardround.load(model_of("detect")), noise(0)
    Image.fromarray(grey).save(scan := tmp_path / "scan.png")
    (tmp_path / "cases.csv").write_text("image,pixel_width_mm,pixel_height_mm\nscan.png,0.2,0.3\n")
    expected = numbers(model.predict(scan, tmp_path / "out", min_score=0).results)
    assert "box_width_mm" in expected[0]
    for twin in (grey, grey.tolist(), grey / 255, np.dstack([grey] * 3), grey[..., None]):
        assert numbers(model.predict_array(twin, (0.3, 0.2), min_score=0).results) == expected
    clip = model.predict_array(np.stack([noise(1), grey]), min_score=0)
    assert {row["frame"] for row in clip.results} == {0, 1}


def test_twelve_bits_and_a_report_count_as_in_files(model_of, tmp_path):
    model, deep = wardround.load(model_of("classify")), noise(0).astype(np.uint16) * 16
    (scans := tmp_path / "scans").mkdir()
    Image.fromarray(deep).save(scans / "scan.png")
    (scans / "cases.csv").write_text('image,report\nscan.png,"No effusion, but a nodule."\n')
    done = model.predict(scans, tmp_path / "out")
    found = model.predict_array(deep, report="No effusion, but a nodule.")
    assert found.results[0]["report_used"] and numbers(found.results) == numbers(done.results)
    assert found.unfamiliar == bool(done.unfamiliar)


def test_a_mask_comes_back_as_an_array(model_of, tmp_path):
    model = wardround.load(model_of("measure"))
    scan = write_dicom(tmp_path / "scan.dcm", noise(0), PixelSpacing=[0.5, 0.5])
    done = model.predict(scan, tmp_path / "out", min_score=0)
    found = model.predict_array(noise(0), 0.5, min_score=0)
    assert numbers(found.results) == numbers(done.results)
    assert np.array_equal(found.arrays["mask"], Image.open(tmp_path / "out/masks/scan.dcm.png"))


def test_a_volume_comes_back_as_an_array(model_of, tmp_path):
    model, (cbct, _) = wardround.load(model_of("synthesize")), head(shape=(16, 32, 40))
    model.predict(save(tmp_path / "in", scan=cbct), tmp_path / "out")
    found = model.predict_array(array(cbct), cbct.GetSpacing()[::-1])
    assert np.array_equal(found.arrays["sct"], array(tmp_path / "out/scan/sct.mha"))
    with pytest.raises(wardround.InputError, match="spacing_mm"):
        model.predict_array(array(cbct))


def test_a_wrong_array_is_named(model_of):
    model = wardround.load(model_of("detect"))
    for wrong, spacing, message in (
        (np.zeros(9), None, "shape"),
        (np.zeros((2, 3, 8, 8)), None, "colours last"),
        (np.full((8, 8), np.nan), None, "NaN"),
        ("scan.png", None, "real numbers"),
        (np.full((8, 8, 3), 300), None, "0 to 255"),
        (noise(0), (1, 1, 1), "spacing_mm"),
        (noise(0), 200, "check the unit"),
    ):
        with pytest.raises(wardround.InputError, match=message):
            model.predict_array(wrong, spacing)
