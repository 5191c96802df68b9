"""An id that is missing or guessed is known as such, in every task and in a plug-in."""

import pytest
from ct_files import head, save_series
from PIL import Image
from scan_files import noise, write_dicom

import wardround
from wardround.core.cases.patient_ids import is_guessed, real_id
from wardround.core.errors import Remarks
from wardround.core.progress import Progress
from wardround.core.study import Site
from wardround.imaging.site_images import read_images
from wardround.tasks.synthesize.data import read_site
from wardround.tasks.synthesize.options import SynthesizeSite

MISSING = ["NA", "#N/A", "n/a", "N.A.", "nan", "<NA>", "NULL", "\\N", "None", "-", "?", "-1"]
MISSING += ["#REF!", "#NV", "#DIV/0!", "unknown", "Not available", "ANONYMOUS", "Anon Anon"]
MISSING += ["No data", "not found", "00000000"]


@pytest.mark.parametrize("written", MISSING)
def test_a_placeholder_is_no_id(written):
    assert real_id(written) == ""


@pytest.mark.parametrize(
    "written", ["0", "007", "#17", "NA12878", "anon-3", "N", "x", "Nana", "王"]
)
def test_an_id_stays(written):
    assert real_id(written) == written


def check(folder, task, table, **settings):
    (folder / "site/cases.csv").write_text(table)
    (folder / "site/classes.txt").write_text("thalami")
    (folder / "site/0.txt").write_text("0 0.5 0.5 0.5 0.5")
    (folder / "study.toml").write_text(f'task = "{task}"\nsites.a.data = "site"')
    return wardround.check(folder / "study.toml", folder / "out", overrides=settings)


@pytest.mark.parametrize("task", ["detect", "classify"])
@pytest.mark.parametrize("written", ["", "ANONYMOUS"])
def test_examinations_without_an_id_get_no_epsilon(tmp_path, task, written):
    for number in range(8):
        write_dicom(tmp_path / f"site/{number}.dcm", noise(number), PatientID=written)
    table = "image,split,edema\n" + "".join(f"{n},train,{n % 2}\n" for n in range(8))
    (problem,) = check(tmp_path, task, table, privacy={"epsilon": 8}).problems
    assert "id is missing for 8 of the training cases" in problem


def test_examinations_under_one_name_are_one_patient(tmp_path):
    for number, name in enumerate(["Doe^Jane"] * 6 + ["Roe^Ann", "Anonymous", "Anonymous"]):
        write_dicom(tmp_path / f"site/{number}.dcm", noise(number), PatientID="", PatientName=name)
    table = "image,split,edema\n" + "".join(f"{n},train,{n % 2}\n" for n in range(9))
    site = check(tmp_path, "classify", table).sites["a"]
    assert site.patients["train"] == 4
    assert any("no figure is reported for: train (3)" in note for note in site.notes)
    assert "doe" not in str(site.notes).casefold()


@pytest.mark.parametrize("name", ["", "Anonymous^Patient"])
def test_examinations_that_name_nobody_do_not_pass_min_patients(tmp_path, name):
    for number in range(8):
        write_dicom(tmp_path / f"site/{number}.dcm", noise(number), PatientID="", PatientName=name)
    table = "image,split,edema\n" + "".join(f"{n},train,{n % 2}\n" for n in range(8))
    site = check(tmp_path, "classify", table).sites["a"]
    assert not site.problems
    assert any("no figure is reported for: train (1)" in note for note in site.notes)


def test_placeholders_in_a_table_are_not_one_patient_and_a_name_decides_nothing(tmp_path):
    ids = ["NA", "#N/A", "NA", "p1", "p1 (no id)"]
    (tmp_path / "images").mkdir()
    for number in range(5):
        Image.fromarray(noise(number)).save(tmp_path / f"images/{number}.png")
    rows = "".join(f"{number},{written}\n" for number, written in enumerate(ids))
    (tmp_path / "cases.csv").write_text(f"image,patient_id\n{rows}")
    patients = [
        c.patient for c in read_images(Site(data=tmp_path), "images", Remarks(), Progress())
    ]
    assert len(set(patients)) == 5
    assert [*map(is_guessed, patients)] == [True, True, True, False, False]


def test_series_without_an_id(tmp_path):
    for seed, name in enumerate(["Doe^Jane", "Doe^Jane", "Roe^Ann"]):
        for part, image in zip(("cbct", "ct"), head(seed, (20, 32, 32)), strict=True):
            tags = {"PatientID": "N/A", "PatientName": name, "StudyInstanceUID": f"1.2.{seed}"}
            save_series(tmp_path / f"case-{seed}" / part, image, **tags)
    patients = [case.patient for case in read_site(SynthesizeSite(data=tmp_path), Progress()).cases]
    assert patients == ["case-0", "case-0", "case-2"] and all(map(is_guessed, patients))
