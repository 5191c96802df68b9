import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from scan_files import noise, write_dicom
from typer.testing import CliRunner

import wardround
from wardround.cli.commands import app


@pytest.fixture
def study(phantom_study, tmp_path):
    return shutil.copytree(phantom_study.parent, tmp_path / "study") / "study.toml"


def check(study, *words):
    words = ["check", study, "--out", study.parent / "out", *words]
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def test_it_counts_and_draws(study, tmp_path):
    checked = wardround.check(study, tmp_path / "out")
    north = checked.sites["north"]
    assert checked.problems == []
    assert north.patients == north.cases == {"train": 24, "val": 8, "test": 8}
    assert checked.sites["unseen"].cases == {"test": 12}
    rows = "".join(file.read_text() for file in (study.parent / "north/labels").iterdir())
    assert sum(north.labels["cerebellum"].values()) == sum(
        row[0] == "1" for row in rows.splitlines()
    )
    size = Image.open(study.parent / "north/images/phantom-000.png").size
    assert north.facts["Size in pixels"] == {"{} x {}".format(*size): 40}
    below_the_legend = np.asarray(Image.open(north.contact_sheet))[50:]
    coloured = below_the_legend[below_the_legend.min(2) != below_the_legend.max(2)]
    assert len(np.unique(coloured, axis=0)) == 2
    assert north.contact_sheet.parent.stat().st_mode & 0o077 == 0


def test_it_lists_all_problems_of_all_kinds_and_train_refuses_the_same(study, tmp_path):
    north, south = study.parent / "north", study.parent / "south"
    (north / "images/phantom-000.png").write_bytes(b"\x89PNG")
    (north / "labels/phantom-000.txt").write_text("7 0.5 0.5 0.1 0.1\n" + "0 50 50 9 9\n" * 30)
    write_dicom(north / "images/unlisted.dcm", noise(0))
    table = (north / "cases.csv").read_text().replace("0-4,test", "0-5,test")
    (north / "cases.csv").write_text(table.replace("0-6,train", "0-6,trian") + "gone.png,9,val,x\n")
    (south / "data.yaml").unlink()
    (south / "labels/phantom-003.txt").write_text("0 0.5 0.5 0 0.1")
    result = check(study)
    assert result.exit_code == 2
    for expected in (
        "phantom-000.png cannot be decoded",
        "line 1: there is no class 7",
        "line 31: expected fractions",
        "no row for images/unlisted.dcm",
        "'0-5' is in more than one split",
        "line 8: the split is 'trian'",
        "line 42: more cells",
        "line 42: there is no image 'gone.png'",
        "does not name its classes",
        "phantom-003.txt, line 1: the box has no area",
    ):
        assert expected in result.stderr
    assert (study.parent / "out/sites/north/contact-sheet.overlay.png").exists()
    with pytest.raises(wardround.InputError) as refusal:
        wardround.train(study, tmp_path / "run")
    assert all(problem in result.stderr for problem in refusal.value.problems)
    assert f"{len(refusal.value.problems)} problems" in result.stderr


def test_sites_that_disagree_on_classes(study):
    (study.parent / "south/data.yaml").write_text("names: [Corpus Callosum, cerebelum]")
    result = check(study)
    assert result.exit_code == 2
    assert "would then predict: cerebelum. To agree on the classes" in result.stderr
    assert check(study, "--set", "detect.classes=['corpus callosum']").exit_code == 0
    assert "'cerebellum' is not labelled here" in result.stdout
    assert "If 'cerebelum' is the same" in result.stdout
    asking = ["--set", "detect.classes=['corpus callosum', 'thalami']"]
    assert "'thalami', which no training site labels" in check(study, *asking).stderr
    assert check(study, *asking, "--site", "north").exit_code == 0


def test_one_patient_id_in_two_splits_at_two_sites_is_noted(study):
    table = study.parent / "south/cases.csv"
    table.write_text(table.read_text().replace("1-4,test", "0-0,test"))
    assert "0-0 (test; train at north)" in check(study).stdout


def test_one_site_is_checked_without_the_others_data(study):
    shutil.rmtree(study.parent / "south")
    assert (check(study).exit_code, check(study, "--site", "north").exit_code) == (2, 0)
    assert "Did you mean 'north'" in check(study, "--site", "nort").stderr


def test_a_task_without_a_survey_is_counted(toy_study, tmp_path):
    site = wardround.check(toy_study, tmp_path / "out").sites["b"]
    assert (site.cases, site.contact_sheet) == ({"train": 20, "val": 6, "test": 6}, None)


def test_it_needs_no_encoder_and_no_library_that_the_files_do_not(study, tmp_path):
    script = f"""import sys, wardround
found = wardround.check(r'{study}', r'{tmp_path}/out', overrides=['detect.encoder=no/such'])
heavy = {{'transformers', 'pydicom', 'av', 'openpyxl'}} & sys.modules.keys()
sys.exit(str(found.problems or heavy) if found.problems or heavy else 0)"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
