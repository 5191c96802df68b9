import numpy as np
import pytest
import SimpleITK as sitk
from ct_files import array, head, image_of, moved, save, save_series

from wardround import InputError
from wardround.core.progress import Progress
from wardround.core.study.reading import read_study
from wardround.tasks.synthesize.data import read_site
from wardround.tasks.synthesize.options import SynthesizeSite

SHAPE = (20, 32, 32)


def read(folder, **keys):
    return read_site(SynthesizeSite(data=folder, **keys), Progress())


def write_case(folder, seed=0, suffix=".mha"):
    cbct, ct = head(seed, SHAPE)
    return save(folder, suffix, cbct=cbct, ct=ct)


@pytest.mark.parametrize(
    ("layout", "suffix"), [("Task2/HN/2HN{}", ".mha"), ("Task2/brain/2B{}", ".nii.gz")]
)
def test_one_centre_of_a_synthrad_download(tmp_path, layout, suffix):
    for seed, name in enumerate(["A001", "B001", "B002"]):
        case = write_case(tmp_path / layout.format(name), seed, suffix)
    (case.parent / "overviews").mkdir()
    (case.parent / "overviews" / "2HNA001.png").write_text("")
    assert [case.files.name[-4:] for case in read(tmp_path, centre="b").cases] == ["B001", "B002"]
    with pytest.raises(InputError, match="Its centres: A, B"):
        read(tmp_path, centre="C")


def test_an_external_centre_may_share_a_folder_but_no_case(tmp_path):
    (study := tmp_path / "study.toml").write_text("""
        task = "synthesize"
        sites.a = { data = "HN", centre = "A", role = "external" }
        sites.b = { data = "HN", centre = "B" }
    """)
    assert read_study(study).training_sites == ["b"]
    with pytest.raises(InputError, match="same data folder"):
        read_study(study, {"sites.a.centre": "b"})


def test_every_format_and_orientation_gives_the_same_case(tmp_path):
    cbct, ct = head(0, SHAPE)
    save(tmp_path / "a/case", cbct=cbct, ct=ct)
    save(tmp_path / "b/case", ".nii.gz", CBCT=sitk.DICOMOrient(cbct, "RAS"), CT=ct)
    save(tmp_path / "c/case", ".nrrd", cbct=sitk.DICOMOrient(cbct, "SRP"), ct=ct)
    save_series(tmp_path / "d/case/cbct", sitk.DICOMOrient(cbct, "RPI"))
    save_series(tmp_path / "d/case/CT/series-1", ct)
    assert len({read(tmp_path / site).cases[0].key for site in "abcd"}) == 1


@pytest.mark.parametrize("as_dicom", [False, True])
def test_a_ct_of_another_frame_is_registered(tmp_path, as_dicom):
    cbct, ct = head()
    elsewhere = moved(ct, (0.03, 0, -0.05), (80, 150, -400))[0]
    if as_dicom:
        save_series(tmp_path / "case/cbct", cbct)
        save_series(tmp_path / "case/ct", elsewhere, FrameOfReferenceUID="1.2.3.5")
    else:
        save(tmp_path / "case", cbct=cbct, ct=elsewhere)
    data = read(tmp_path)
    _, reference = data.cases[0].read()
    assert np.abs(reference.hu - array(ct))[reference.mask].mean() < 25
    assert "The CT was registered rigidly: case." in data.notes


def test_a_ct_of_the_same_frame_is_only_resampled(tmp_path):
    cbct, ct = head(0, SHAPE)
    save_series(tmp_path / "case/cbct", cbct)
    save_series(tmp_path / "case/ct", ct[2:, 1:, 5:])
    _, reference = read(tmp_path).cases[0].read()
    assert reference.rigid is None
    assert reference.mask[5:].any() and not reference.mask[:5].any()
    np.testing.assert_array_equal(reference.hu[reference.mask], array(ct)[reference.mask])


def test_patients_from_the_table_the_header_and_a_shared_ct(tmp_path):
    write_case(tmp_path / "listed", 1)
    for name, image in zip(("cbct", "ct"), head(2, SHAPE), strict=True):
        save_series(tmp_path / "dicom" / name, image, PatientID="P9")
    cbct, ct = head(3, SHAPE)
    save(tmp_path / "monday", cbct=cbct, ct=ct)
    save(tmp_path / "tuesday", cbct=cbct + 5, ct=ct)
    table = "Case;Patient ID;Split\nlisted;007;val\ndicom;;train\nmonday;;\ntuesday;;test\n"
    (tmp_path / "cases.csv").write_text(table)
    assert [(case.patient, case.split) for case in read(tmp_path).cases] == [
        ("p9", "train"),
        ("007", "val"),
        ("monday", "test"),
        ("monday", "test"),
    ]
    (tmp_path / "cases.csv").write_text(table.replace("monday;;", "monday;;train"))
    with pytest.raises(InputError, match="more than one split"):
        read(tmp_path)


def test_all_faults_at_once(tmp_path):
    cbct, ct = head(0, SHAPE)
    noise = image_of(np.random.default_rng(0).choice([-1000, 0], SHAPE), ct.GetSpacing())
    write_case(tmp_path / "fine", 1)
    save(tmp_path / "no-ct", cbct=cbct)
    save(tmp_path / "no-cbct", ct=ct)
    save(write_case(tmp_path / "twice", 2), ".nrrd", cbct=cbct)
    save(tmp_path / "raw-ct", cbct=cbct, ct=ct + 1024)
    save(tmp_path / "unrelated", cbct=cbct, ct=noise)
    save(tmp_path / "stray-mask", cbct=cbct, ct=ct, mask=moved(ct > -500, (0, 0, 0), (90, 0, 0))[0])
    save(tmp_path / "misnamed", scan=cbct)
    save_series(tmp_path / "mixed-up/cbct", cbct)
    save_series(tmp_path / "mixed-up/ct", ct, PatientID="008")
    with pytest.raises(InputError) as caught:
        read(tmp_path)
    expected = {
        "no-ct": "has no CT",
        "no-cbct": "has no cone-beam scan",
        "twice": "more than one cbct",
        "raw-ct": "not in HU",
        "unrelated": "do not show the same anatomy",
        "stray-mask": "does not cover the body",
        "misnamed": "belongs to no case",
        "mixed-up": "differ in PatientID",
    }
    assert len(caught.value.problems) == len(expected)
    for case, words in expected.items():
        assert any(f"/{case}" in text and words in text for text in caught.value.problems), case


def test_a_ct_that_fits_poorly_is_named(tmp_path):
    for seed in range(3):
        write_case(tmp_path / f"fine-{seed}", seed)
    cbct, ct = head(4, SHAPE)
    save(tmp_path / "off", cbct=cbct, ct=sitk.CyclicShift(ct, (2, 0, 1)))
    assert any("fits poorly" in note and note.endswith(": off.") for note in read(tmp_path).notes)


def test_the_spacing_of_few_patients_stays_at_the_site(tmp_path):
    for seed in range(2):
        write_case(tmp_path / "train" / str(seed), seed)
    data = read(tmp_path)
    assert data.summary(2) == {"cases": 2, "pixel_mm": 8, "slice_mm": 8}
    assert data.summary(3) == {}


def test_the_header_names_a_patient_whom_the_pattern_misses(tmp_path):
    for role, image in zip(("cbct", "ct"), head(0, SHAPE), strict=True):
        save_series(tmp_path / "case" / role, image, PatientID="P7")
    assert [case.patient for case in read(tmp_path, patient_pattern=r"id-(\d+)").cases] == ["p7"]


def test_an_external_sites_splits_are_not_read(tmp_path):
    write_case(tmp_path / "one")
    (tmp_path / "cases.csv").write_text("case,split\none,external\n")
    assert [case.split for case in read(tmp_path, role="external").cases] == ["test"]
