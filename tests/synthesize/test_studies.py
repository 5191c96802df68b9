import csv
import json

import numpy as np
import pydicom
import pytest
import safetensors.torch
import SimpleITK as sitk
from ct_files import (
    array,
    assert_same_grid,
    head,
    image_of,
    moved,
    read_series_with_itk,
    save,
    save_series,
)
from full_disk import no_file_above
from scipy import ndimage

import wardround
from wardround.core.progress import Progress
from wardround.tasks.synthesize.phantom import SCANNERS, write_site

pytestmark = pytest.mark.usefixtures("quick_reports")

SHAPE = (24, 40, 40)


def predicted(run, image, folder):
    wardround.predict(run.model, save(folder / "case", cbct=image), folder / "out")
    return sitk.ReadImage(folder / "out/case/sct.mha")


def test_the_default_recipe_corrects_an_unseen_scanner(head_run):
    unseen = head_run.metrics["sites"]["unseen"]
    assert unseen["mae"] < unseen["mae_cbct"] / 3
    assert unseen["mae"] < unseen["mae_water"] / 2
    assert unseen["wepl_mm"] < unseen["wepl_mm_cbct"] / 3
    assert unseen["psnr"] > unseen["psnr_cbct"] and unseen["ssim"] > unseen["ssim_cbct"]
    assert unseen["uncertainty/error_in_fifth_5"] > 1.5 * unseen["uncertainty/error_in_fifth_1"]


def test_the_paper_recipe_learns_and_keeps_only_its_generator(pix2pix_run):
    north = pix2pix_run.metrics["sites"]["north"]
    assert north["mae"] < 0.8 * north["mae_cbct"]
    tensors = safetensors.torch.load_file(pix2pix_run.model / "model.safetensors")
    assert {name.partition(".")[0] for name in tensors} == {"generator"}


def test_scores_by_case_stay_in_the_sites_folder(head_run):
    with (head_run.site("unseen") / "scores-by-case.csv").open() as file:
        errors = [float(row["mae"]) for row in csv.DictReader(file)]
    assert len(errors) == 2
    assert np.mean(errors) == pytest.approx(head_run.metrics["sites"]["unseen"]["mae"])
    for path in head_run.folder.rglob("*"):
        if path.is_file() and "sites" not in path.relative_to(head_run.folder).parts:
            assert b"unseen-00" not in path.read_bytes()


@pytest.mark.parametrize("run", ["head_run", "pix2pix_run"])
def test_predict_and_evaluate_agree_with_the_run(run, request, head_study, tmp_path):
    run, data = request.getfixturevalue(run), head_study.parent / "unseen"
    scores = wardround.evaluate(run.model, data, tmp_path / "scores")
    assert scores["mean"] == pytest.approx(run.metrics["sites"]["unseen"])

    cbct, ct = head(7, SHAPE)
    case = save(tmp_path / "data/case", cbct=cbct, ct=ct, mask=ct > -900)
    wardround.predict(run.model, case / "cbct.mha", tmp_path / "out")
    error = array(tmp_path / "out/case/sct.mha") - array(ct)
    scores = wardround.evaluate(run.model, case, tmp_path / "scores")
    assert scores["mean"]["mae"] == pytest.approx(np.abs(error[array(ct) > -900]).mean())


@pytest.mark.parametrize("run", ["head_run", "pix2pix_run"])
@pytest.mark.parametrize("code", ["RAS", "SRP", "LPI"])
def test_any_orientation_gives_the_same_anatomy_on_its_own_grid(run, request, code, tmp_path):
    run, cbct = request.getfixturevalue(run), head(7, (24, 36, 44))[0]
    stored = moved(sitk.DICOMOrient(cbct, code), (0.02, 0.01, 0.03), (5, 6, 7))[0]
    made = predicted(run, stored, tmp_path / "turned")
    assert_same_grid(made, stored)
    plain = predicted(run, cbct, tmp_path / "plain")
    np.testing.assert_array_equal(array(sitk.DICOMOrient(made, "LPS")), array(plain))


def test_raw_values_give_the_same_result(head_run, tmp_path):
    cbct = sitk.Clamp(head(7, SHAPE)[0], lowerBound=-1000, upperBound=5000)
    raw, plain = (predicted(head_run, cbct + n, tmp_path / str(n)) for n in (1000, 0))
    np.testing.assert_array_equal(array(raw), array(plain))


def test_dense_bone_is_not_clipped(head_run, tmp_path):
    ct = head(7, (64, 128, 128))[1]
    teeth = array(ct) > 1700
    assert array(predicted(head_run, ct, tmp_path))[teeth].mean() > 1700


def test_a_fine_scan_keeps_its_detail(head_run, tmp_path):
    cbct, ct = head(7, (64, 128, 128))
    brain = ndimage.binary_erosion(array(ct) == 30, iterations=4)
    stripes = np.where(brain, np.arange(128) % 2 * 200 - 100, 0)
    made = array(predicted(head_run, image_of(array(cbct) + stripes, cbct.GetSpacing()), tmp_path))
    assert np.corrcoef(made[brain], stripes[brain])[0, 1] > 0.85
    body = array(ct) > -500
    assert np.abs(made - array(ct))[body].mean() < 0.6 * np.abs(array(cbct - ct))[body].mean()


def test_dicom_to_dicom(head_run, tmp_path):
    cbct = moved(head(7, (24, 36, 44))[0], (0, 0.00174533, 0), (0.123456789, 0, 0))[0]
    tags = {"SpecificCharacterSet": "ISO_IR 100", "PatientName": "Müller^Test", "PatientSex": "U"}
    sources = save_series(tmp_path / "case/cbct", cbct, Manufacturer="Varian", **tags)
    identifiers = set()
    for _ in range(2):
        wardround.predict(head_run.model, tmp_path / "case/cbct", tmp_path / "out")
        written = [pydicom.dcmread(path) for path in sorted((tmp_path / "out").rglob("*.dcm"))]
        identifiers |= {one.SOPInstanceUID for one in written}
        identifiers |= {one.SeriesInstanceUID for one in written}
    assert len(written) == 24 and len(identifiers) == 2 * 25

    series = read_series_with_itk(tmp_path / "out/case/sct")
    assert_same_grid(series, read_series_with_itk(tmp_path / "case/cbct"))
    np.testing.assert_array_equal(array(series), array(tmp_path / "out/case/sct.mha"))
    for one, source in zip(written, map(pydicom.dcmread, sources), strict=True):
        for kept in ("PatientID", "PatientName", "StudyInstanceUID", "FrameOfReferenceUID"):
            assert one[kept].value == source[kept].value
        assert one.ImagePositionPatient == source.ImagePositionPatient
        assert (one.PatientPosition, one.PatientSex, one.SyntheticData) == ("HFS", "", "YES")
        assert one.ImageType[:2] == ["DERIVED", "SECONDARY"] and one.Manufacturer == "wardround"
        assert one.SOPClassUID == one.file_meta.MediaStorageSOPClassUID == source.SOPClassUID
        assert one.SOPInstanceUID == one.file_meta.MediaStorageSOPInstanceUID
        decimals = (e.value if e.VM > 1 else [e.value] for e in one if e.VR == "DS")
        assert all(len(str(value)) <= 16 for values in decimals for value in values)


def test_a_batch_with_a_bad_case_a_cut_one_and_equal_names(head_run, tmp_path):
    cbct, ct = head(7, SHAPE)
    save(tmp_path / "in/a/day1", cbct=cbct, ct=ct)
    save(tmp_path / "in/b/day1", cbct=cbct[15:])
    save(tmp_path / "in", ".nii.gz", loose=cbct)
    save_series(tmp_path / "in/series", cbct)
    (tmp_path / "in/broken").mkdir()
    (tmp_path / "in/broken/cbct.mha").write_text("x")
    for _ in range(2):  # the results of the first are no input to the second
        done = wardround.predict(head_run.model, tmp_path / "in", tmp_path / "in/out")
        assert len(done.problems) == 1 and "broken" in done.problems[0]
        flags = {row["case"]: row["cut_off"] for row in json.loads(done.file.read_text())}
        assert flags == {"a/day1": False, "b/day1": True, "loose": False, "series": False}
    for name in flags:
        for file in ("sct.mha", "uncertainty.mha", "overview.png"):
            assert (tmp_path / "in/out" / name / file).is_file()


def test_deformable_scoring_forgives_a_shifted_ct(head_run, tmp_path):
    cbct, ct = head(7, SHAPE)
    save(tmp_path / "data/case", cbct=cbct, ct=sitk.CyclicShift(ct, (1, 0, 0)))
    plain, registered = (
        wardround.evaluate(head_run.model, tmp_path / "data", tmp_path / "out", deformable=choice)
        for choice in (False, True)
    )
    assert registered["mean"]["mae"] < 0.6 * plain["mean"]["mae"]


class StopAfterARound(Progress):
    def say(self, text):
        if text.startswith("Round 1 "):
            raise KeyboardInterrupt


@pytest.mark.parametrize("recipe", [{}, {"recipe": "paper", "synthesize.image_size": 32}])
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, recipe):
    for seed, name in enumerate(("north", "south")):
        write_site(tmp_path / name, SCANNERS[name], ["train", "train", "val"], seed, (16, 32, 32))
    (study := tmp_path / "study.toml").write_text("""
        task = "synthesize"
        federation = { rounds = 2, local_steps = 2, validate_every = 1 }
        privacy.min_patients = 1
        synthesize = { width = 4, batch_size = 2 }
        sites = { north.data = "north", south.data = "south" }
    """)
    with pytest.raises(KeyboardInterrupt):
        wardround.train(study, tmp_path / "a", overrides=recipe, progress=StopAfterARound())
    runs = [wardround.train(study, tmp_path / name, overrides=recipe) for name in "ab"]
    assert len({(run.model / "model.safetensors").read_bytes() for run in runs}) == 1


def test_a_phantom_is_flagged_and_a_head_is_not(head_study, tmp_path, caplog):
    settings = {"federation.rounds": 1, "federation.local_steps": 1, "sites.unseen.role": "train"}
    write_site(tmp_path / "third", SCANNERS["west"], ["train", "val"], 9, SHAPE)
    settings |= {"sites.unseen.data": tmp_path / "third"}
    run = wardround.train(head_study, tmp_path / "run", overrides=settings)
    y, x = np.ogrid[-20:20, -20:20]
    cylinder = np.where(np.hypot(y, x) < 16, 0, -1000) + np.zeros(SHAPE)
    save(tmp_path / "in", cylinder=image_of(cylinder, (6, 6, 6)), head=head(7, SHAPE)[0])
    done = wardround.predict(run.model, tmp_path / "in", tmp_path / "out")
    assert {case["case"]: case["unfamiliar"] for case in done.results} == {
        "cylinder": True,
        "head": False,
    }
    assert "(1 of 2 inputs): cylinder" in caplog.text


@pytest.mark.parametrize("fill", [0, -1000, -3024])
def test_where_a_resampled_ct_has_no_data_is_not_scored(head_run, tmp_path, fill):
    cbct, ct = head(7, SHAPE)
    errors = []
    for name, own in (
        ("short", ct[:, :, 5:]),
        ("filled", sitk.Resample(ct[:, :, 5:], cbct, defaultPixelValue=fill)),
    ):
        mask = cbct > -500
        case = save(tmp_path / name, cbct=cbct, ct=own, mask=mask)
        errors.append(
            wardround.evaluate(head_run.model, case, tmp_path / "out")["mean"]["mae_cbct"]
        )
    assert errors[1] == pytest.approx(errors[0], rel=0.1)


@pytest.mark.parametrize(("fill", "suffix"), [(0, ".mha"), (np.nan, ".nii.gz")])
def test_empty_slices_become_air(head_run, tmp_path, fill, suffix):
    voxels = array(head(7, SHAPE)[0]).astype(np.float32)
    voxels[:3] = fill
    image = sitk.GetImageFromArray(voxels)
    image.SetSpacing((6.4, 6.4, 6.7))
    wardround.predict(head_run.model, save(tmp_path / "case", suffix, cbct=image), tmp_path / "out")
    assert array(tmp_path / "out/case/sct.mha")[:2].max() == -1000


def test_tissue_outside_a_partial_mask_is_no_air(head_run, tmp_path):
    cbct, ct = head(7, SHAPE)
    body = array(ct) > -200
    half = image_of(body * (np.arange(40) < 20), cbct.GetSpacing())
    done = wardround.predict(head_run.model, save(tmp_path / "a", cbct=cbct, mask=half), tmp_path)
    assert array(tmp_path / "a/sct.mha")[body].min() > -900 and done.results[0]["mask_computed"]


def test_no_scan_in_a_cases_folder_is_passed_over(head_run, tmp_path):
    cbct, ct = head(7, SHAPE)
    save(tmp_path / "in/p1", cbct=cbct, cbct_fx2=cbct, organs=ct > 0, cbct_mask=ct > 0)
    save(tmp_path / "in/p1/fx3", cbct=cbct)
    for name in ("CBCT", "CBCT_2"):
        save_series(tmp_path / "in/p2" / name, cbct)
    done = wardround.predict(head_run.model, tmp_path / "in", tmp_path / "out")
    assert {row["case"] for row in done.results} == {"p1", "cbct_fx2", "fx3", "p2", "CBCT_2"}


def test_another_patients_series_is_not_replaced(head_run, tmp_path):
    for name in "AB":
        tags = {"PatientID": name, "SeriesNumber": 7, "SeriesDate": "20240102"}
        save_series(tmp_path / name / "fx1/cbct", head(7, SHAPE)[0], **tags)
    wardround.predict(head_run.model, tmp_path / "A", tmp_path / "out")
    with pytest.raises(wardround.InputError, match="missing or different: fx1"):
        wardround.predict(head_run.model, tmp_path / "B", tmp_path / "out")
    kept = pydicom.dcmread(tmp_path / "out/fx1/sct/sct-0001.dcm")
    assert (kept.PatientID, kept.SeriesNumber) == ("A", 9007)
    assert (
        json.loads((head_run.model / "model.json").read_text())["sha256"] in kept.SoftwareVersions
    )
    assert "20240102" in kept.SeriesDescription


def test_the_report_says_that_cases_count_as_patients(head_run):
    assert "count as a patient each" in head_run.report.read_text()


def test_no_synthetic_ct_is_overwritten(head_run, tmp_path):
    case = save(tmp_path / "in/fx", cbct=head(7, SHAPE)[0])
    (case / "sct.mha").write_text("mine")
    with pytest.raises(wardround.InputError, match=r"already holds fx/sct\.mha"):
        wardround.predict(head_run.model, case, tmp_path / "in")
    for seed in (7, 8):  # the header is the same, and only the file beside it differs
        save(tmp_path / f"day-{seed}", ".mhd", scan=head(seed, SHAPE)[0])
    wardround.predict(head_run.model, tmp_path / "day-7/scan.mhd", tmp_path / "out")
    with pytest.raises(wardround.InputError, match="missing or different: scan"):
        wardround.predict(head_run.model, tmp_path / "day-8/scan.mhd", tmp_path / "out")
    assert not any(p.stat().st_mode & 0o077 for p in tmp_path.glob("out/scan/*"))


def test_a_full_disk_leaves_the_earlier_volume_whole(head_run, tmp_path):
    case = save(tmp_path / "fx", cbct=head(7, SHAPE)[0])
    wardround.predict(head_run.model, case, tmp_path / "out")
    before = (tmp_path / "out/fx/sct.mha").read_bytes()
    with no_file_above(len(before) - 9), pytest.raises(OSError, match="the disk is full"):
        wardround.predict(head_run.model, case, tmp_path / "out")
    assert (tmp_path / "out/fx/sct.mha").read_bytes() == before
